// A report of questions: an article for each, with its images, its trace and its answer.
// A slide is one item of the large view: an image, with or without the boxes of a trace step or citation.

import { $, appendPaginated, createButton, createElement, pageData, setChildren } from "shared/dom.js";
import { isLargeViewOpen, renderImageFrame, setLargeViewOpen, setUpLargeView, showLargeView } from "shared/large-view.js";
import { resumeTracking, suspendTracking, trackPosition } from "shared/scroll-position.js";
import { addUrlListener, getUrlState, updateUrlState } from "shared/url-state.js";
import { getDocument } from "report/documents.js";
import { formatConfidence, formatLocation, formatUsage } from "report/evidence.js";
import { applyFilters, isMistake } from "report/filters.js";

const PAGE_SIZE = 30;

/** @param {object[]} questions - Serialized `QuestionCard` objects. */
export function setUpQuestionReport(questions) {
  const cards = questions.map(addSlides);
  let visibleCards = [];
  let slides = [];
  let currentSlide = null;
  let pendingList = null;

  async function showList() {
    const position = suspendTracking();
    const filteredCards = applyFilters(cards);
    visibleCards = filteredCards;
    slides = visibleCards.flatMap((card) => card.slides.map((slide) => ({ ...slide, card })));
    setChildren($("#items"), visibleCards.length
      ? appendPaginated(createElement("div"), visibleCards, renderArticle, PAGE_SIZE)
      : createElement("p", { className: "empty" }, "No questions here."));
    if (position) await loadArticles(position.itemCount);
    if (filteredCards === visibleCards) resumeTracking(position);  // Otherwise a newer call has replaced the list.
  }

  trackPosition({ getItems: getArticles });
  addUrlListener(async (filtersChanged) => {
    if (filtersChanged) pendingList = showList();
    const closedSlide = isLargeViewOpen() && !filtersChanged && currentSlide;
    currentSlide = slides.find(({ id }) => id === getUrlState().large);
    if (currentSlide) return showLargeView(currentSlide, renderSlideDetails(currentSlide));
    setLargeViewOpen(false);
    if (!closedSlide) return;
    await Promise.all([pendingList, loadArticles(visibleCards.indexOf(closedSlide.card) + 1)]);
    (document.getElementById(closedSlide.id) ?? $("main")).focus();
  });
  setUpLargeView((offset) => {
    const nextSlide = slides[slides.indexOf(currentSlide) + offset] ?? currentSlide;
    updateUrlState({ large: nextSlide.id }, { replace: true });
  });
}

const getArticles = () => [...document.querySelectorAll("article")];

// Resolves when at least `count` articles have their final heights.
function loadArticles(count) {
  while (getArticles().length < count && $("#items .list-action")) $("#items .list-action").click();
  const pendingImages = [...document.querySelectorAll("article img")].filter((image) => !image.complete);
  return Promise.all(pendingImages.map((image) => new Promise((resolve) => {
    for (const type of ["load", "error"]) image.addEventListener(type, resolve);
  })));
}

function addSlides(card, cardIndex) {
  const createSlide = (idSuffix, imageIndex, fields) => ({
    id: `${cardIndex + 1}.${idSuffix}`,
    src: pageData.pictures[card.images[imageIndex]],
    name: `Image ${imageIndex + 1}`,
    ...fields,
  });
  const documents = card.documents.map(getDocument);
  const imageSlides = card.images.map((_, index) => createSlide(index + 1, index, { boxes: [], ...documents[index] }));
  const steps = card.trace.filter(({ step }) => step !== "answer").map(({ step, text, picture: imageIndex, boxes }, index) => ({
    step,
    text,
    slide: boxes ? createSlide(`step${index + 1}`, imageIndex, { boxes, note: `${step}: ${text}` }) : null,
  }));
  const sources = card.citations.map((citation, index) => {
    const location = formatLocation(citation);
    const text = [`Image ${citation.image}`, location, citation.text && `“${citation.text}”`].filter(Boolean).join(", ");
    const fields = { src: pageData.pictures[card.citedPictures[index]], boxes: citation.box ? [citation.box] : [], note: text };
    return { text, slide: location || citation.box ? createSlide(`source${index + 1}`, citation.image - 1, fields) : null };
  });
  return { ...card, imageSlides, steps, sources, slides: [...imageSlides, ...[...steps, ...sources].flatMap(({ slide }) => slide ?? [])] };
}

function renderArticle(card) {
  function renderFigure(slide, index) {
    const pageNote = slide.notice ?? (slide.pages && `${slide.pages.length} pages`);
    const caption = [card.imageSlides.length > 1 && index + 1, pageNote].filter(Boolean).join(": ");
    return createElement("figure", {}, renderThumbnail(slide), caption ? createElement("figcaption", {}, caption) : null);
  }
  const renderDescription = (text, index) => createElement("p", {}, `${index + 1}. ${text}`);
  const inputs = card.imageSlides.length ? card.imageSlides.map(renderFigure) : card.descriptions.map(renderDescription);
  return createElement("article", {},
    createElement("h2", {}, card.question, " ", createElement("span", { className: "muted" }, formatId(card))),
    createElement("div", { className: "row" }, inputs),
    createElement("dl", {},
      renderField("options", card.options.join(" · ")),
      card.steps.map(({ step, text, slide }) => renderField(step, slide ? [text, renderThumbnail(slide)] : text)),
      renderAnswer(card),
      renderField("sources", card.sources.length && createElement("div", { className: "row sources" }, card.sources.map(renderSource))),
      renderField("usage", card.usage && formatUsage(card.usage))));
}

const renderSource = ({ text, slide }) => createElement("figure", {}, createElement("figcaption", {}, text), slide && renderThumbnail(slide));

function renderSlideDetails({ card, name, note }) {
  return [
    createElement("h2", {}, card.question),
    createElement("p", { className: "muted" }, formatId(card), " ", card.imageSlides.length > 1 && name),
    note ? createElement("p", {}, note) : null,
    createElement("dl", {}, renderField("options", card.options.join(" · ")), renderAnswer(card)),
  ];
}

function renderAnswer(card) {
  const [symbol, className] = card.correct == null ? ["", ""] : isMistake(card) ? ["✗ ", "bad"] : ["✓ ", "good"];
  const confidence = card.confidence == null ? "" : ` (${formatConfidence(card)})`;
  return [
    renderField("answer", card.answer && createElement("b", { className }, symbol, card.answer, confidence)),
    renderField("explanation", card.explanation),
    renderField("truth", card.truth),
    renderField("error", card.error && createElement("span", { className: "bad" }, `✗ ${card.error}`)),
  ];
}

const formatId = (card) => card.name && `id ${card.name}`;
const renderField = (term, content) => (content ? [createElement("dt", {}, term), createElement("dd", {}, content)] : null);
const renderThumbnail = ({ id, src, name, boxes }) =>
  createButton(renderImageFrame(src, name, boxes), () => updateUrlState({ large: id }), { id, className: "thumbnail" });
