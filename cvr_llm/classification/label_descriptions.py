"""Generate visual descriptions of labels with a language model (GPT4Vis), and store them."""

import logging
import re
from collections.abc import Sequence

from cvr_llm import config
from cvr_llm.classification import prompts
from cvr_llm.classification.labels import humanize_label
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.errors import ModelError
from cvr_llm.models import registry
from cvr_llm.models.base import ChatModel
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.spec import is_endpoint_model
from cvr_llm.parallel import map_ordered, map_unordered
from cvr_llm.progress import TaskProgressCallback
from cvr_llm.storage.cache import make_key
from cvr_llm.storage.label_descriptions import DescriptionStore

_TOKENS_PER_DESCRIPTION = 32
_LOCAL_SECONDS_PER_DESCRIPTION = 0.6
_REMOTE_SECONDS_PER_DESCRIPTION = 0.05


def generate_descriptions(
    labels: Sequence[str],
    settings: ClassificationSettings,
    progress: TaskProgressCallback = lambda *_: None,
) -> list[list[str]]:
    """Return `settings.sentences` descriptions per label. Stored ones are reused."""
    count, store = settings.sentences, _open_store(settings)
    descriptions = {label: store.read_descriptions(label) if store else [] for label in labels}
    if missing := [label for label in labels if len(descriptions[label]) < count]:
        # The store's key omits the precision, so `exact` would only be slower.
        model = registry.get_chat_model(settings.reasoner, "reasoner")
        is_local = model.spec.provider == "hf"
        seconds = _LOCAL_SECONDS_PER_DESCRIPTION if is_local else _REMOTE_SECONDS_PER_DESCRIPTION
        logging.getLogger(__name__).warning(
            "Generating %d descriptions for each of %d labels (first use only): about %d min.",
            count,
            len(missing),
            1 + count * len(missing) * seconds // 60,
        )
        generate = _generate_separately if is_local else _generate_as_list

        def describe_label(label: str) -> None:
            generated = generate(model, humanize_label(label), settings.domain or "pictures", count)
            descriptions[label] += generated[len(descriptions[label]) :]
            if store:
                store.write_descriptions(label, descriptions[label])

        # A local model is kept busy by one label's concurrent requests.
        completed = map_unordered(describe_label, missing, concurrency=1 if is_local else None)
        progress("Describing labels", 0, len(missing))
        for completed_count, _ in enumerate(completed, 1):
            progress("Describing labels", completed_count, len(missing))
    return [descriptions[label][:count] for label in labels]


def _generate_separately(model: ChatModel, label: str, domain: str, count: int) -> list[str]:
    """Send one request per description, each with another prefix: small models repeat in lists."""

    def generate_description(index: int) -> str:
        variation, prefix_index = divmod(index, len(prompts.DESCRIPTION_PREFIXES))
        text = prompts.SINGLE_DESCRIPTION_REQUEST.format(label=label, domain=domain)
        if variation:
            text += f" Variation {variation}."
        prefix = prompts.DESCRIPTION_PREFIXES[prefix_index].format(label=label)
        prompt = Prompt(text, assistant_prefix=prefix)
        reply = model.generate_text(prompt, _TOKENS_PER_DESCRIPTION, one_line=True)
        first_sentence, *_ = re.split(r"(?<=[a-z]\.) ", reply)
        return str(first_sentence)

    return map_ordered(generate_description, range(count))


def _generate_as_list(model: ChatModel, label: str, domain: str, count: int) -> list[str]:
    """Request all descriptions at once. A reply with fewer than `count` lines is repeated."""
    text = prompts.DESCRIPTION_LIST_REQUEST.format(label=label, domain=domain, count=count)
    prompt = Prompt(text, min_lines=(count + 1) // 2)
    reply = model.generate_text(prompt, _TOKENS_PER_DESCRIPTION * count)
    # Remove bullets and numbering, and then headings.
    lines = [re.sub(r"^\W*(\d+[.)]\s+)?", "", line).strip() for line in reply.splitlines()]
    lines = [line for line in lines if line and not line.endswith(":")]
    if not lines:
        raise ModelError(f'The reasoner returned no description of "{label}": try another model.')
    return (lines * count)[: max(count, len(lines))]


def _open_store(settings: ClassificationSettings) -> DescriptionStore | None:
    """Return None if the reasoner is a LangChain object, which has no stable identity."""
    if not isinstance(settings.reasoner, str):
        return None
    endpoint_key = None
    if is_endpoint_model(settings.reasoner):
        endpoint_key = make_key(config.get_endpoint_url("reasoner", settings.reasoner))
    return DescriptionStore(settings.reasoner, settings.domain, endpoint_key)
