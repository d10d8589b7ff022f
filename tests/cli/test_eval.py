import json
import threading

import pytest

from cvr_llm.agent.reasoning import prompts
from cvr_llm.evals import comparison
from cvr_llm.evals.runner import evaluate
from cvr_llm.models import hub
from cvr_llm.storage import versions
from tests.evals.test_datasets_reasoning import write_winogavil
from tests.fakes import ScriptedChatModel, generate_default_reply, make_completion
from tests.helpers import (
    CLIP,
    REMOTE_MODEL_FLAGS,
    SMALL_REASONER,
    SMALL_VIEWER,
    write_class_directories,
    write_items,
    write_solid_image,
)


@pytest.fixture
def run_eval(cvr, endpoint, tmp_path):
    def call(*flags, count=6):
        result = cvr(
            "eval",
            write_items(tmp_path, count),
            "--out",
            tmp_path / "out",
            *REMOTE_MODEL_FLAGS,
            *flags,
        )
        metrics = tmp_path / "out" / "metrics.json"
        result.metrics = json.loads(metrics.read_text()) if metrics.exists() else None
        return result

    return call


def get_accuracies(metrics):
    return {name: estimates["accuracy"]["value"] for name, estimates in metrics["methods"].items()}


def test_methods_sweep_and_baselines(run_eval, endpoint):
    metrics = run_eval("--method", "paper", "--sweep", "k=0,2", "--baselines").metrics
    assert get_accuracies(metrics) == dict.fromkeys(
        ["paper k=0", "paper k=2", "no-image k=0", "no-image k=2"], 100
    ) | {"longest-option": 0}
    assert metrics["differences"]["longest-option - paper k=0"]["accuracy"]["value"] == -100
    assert metrics["work"]["paper k=0"]["tokens"]["input"] > 0
    assert "secret" not in json.dumps(endpoint.requests)


def test_metrics_by_skill(cvr, endpoint, tmp_path):
    rows = [
        {"descriptions": "A cat.", "question": "Which?", "references": [word], "skill": skill}
        for word, skill in [("cat", "naming"), ("dog", "guessing")]
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    metrics = evaluate(tmp_path / "a.jsonl", tmp_path / "out", settings={"reasoner": "openai:fake"})
    values = {name: metric["value"] for name, metric in metrics["methods"]["auto"].items()}
    assert (values["match"], values["match/naming"], values["match/guessing"]) == (50, 100, 0)


def test_constant_choice_scores_chance(run_eval, endpoint):
    endpoint.script = lambda _: "A"
    metrics = run_eval("--method", "no-image", count=120).metrics
    accuracy = metrics["methods"]["no-image"]["accuracy"]
    assert accuracy["low"] < accuracy["chance"] == 25 < accuracy["high"]


def test_resume_after_partial_line(run_eval, cvr, endpoint, tmp_path):
    first, log = run_eval("--method", "base").metrics, tmp_path / "out" / "samples.jsonl"
    lines = log.read_text().splitlines(keepends=True)
    log.write_text(lines[0] + lines[2] + lines[3][:20])
    assert run_eval("--method", "base").metrics["methods"] == first["methods"]
    assert [json.loads(line)["id"] for line in log.read_text().splitlines()] == [
        f"item-{n}" for n in range(6)
    ]
    cvr("cache", "--clear")
    endpoint.requests.clear()
    assert (
        run_eval("--method", "base").status
        == cvr("eval", "--rescore", "--out", log.parent).status
        == 0
    )
    assert not endpoint.requests


def test_resume_rejects_changed_settings(run_eval):
    run_eval("--method", "base")
    for result in (
        run_eval("--method", "base", "--seed", "1"),
        run_eval("--method", "base", count=7),
    ):
        assert result.status == 2
        assert "other settings" in result.err


@pytest.mark.parametrize("changed", ["prompt", "code"])
def test_resume_rejects_changed_prompts_or_version(run_eval, cvr, tmp_path, monkeypatch, changed):
    assert run_eval("--method", "base").status == 0
    if changed == "prompt":
        monkeypatch.setattr(prompts, "ADDED_PROMPT", "{question}", raising=False)
    else:
        monkeypatch.setitem(versions.VERSIONS, "answers", 1000)
    result = run_eval("--method", "base")
    assert (result.status, "other code or prompts" in result.err) == (2, True)
    assert "100.00" in cvr("eval", "--rescore", "--out", tmp_path / "out").out


def test_resume_rejects_changed_pool_or_max_tokens(run_eval, cvr, tmp_path, monkeypatch):
    cvr(
        "exemplars",
        "add",
        write_items(tmp_path, 3),
        "--pool",
        "mine",
        "--clip",
        CLIP,
        *REMOTE_MODEL_FLAGS,
    )
    flags = ("--method", "icl", "--set", "pool=mine")
    assert run_eval(*flags).status == 0
    with monkeypatch.context() as patch:
        patch.setenv("CVR_MAX_TOKENS", "9")
        assert "other settings" in run_eval(*flags).err
    cvr("exemplars", "remove", "item-0", "--pool", "mine")
    assert '"pool mine" differs' in run_eval(*flags).err


@pytest.mark.parametrize("is_paper_encoder", [True, False])
def test_paper_encoder_warning(cvr, tmp_path, is_paper_encoder):
    write_solid_image(tmp_path / "2750" / "a.png")
    split = {"test": [["a.png", 0, "forest"]], "train": [["a.png", 1, "river"]], "val": []}
    (tmp_path / "split_zhou_EuroSAT.json").write_text(json.dumps(split))
    (tmp_path / "other").symlink_to(hub.fetch_model(CLIP))
    clip = CLIP if is_paper_encoder else tmp_path / "other"
    flags = ("--data", tmp_path, "--method", "name", "--clip", clip, "--out", tmp_path / "out")
    result = cvr("eval", "eurosat", *flags)
    assert "40.20" in result.out
    for output in (result.err, (tmp_path / "out" / "report.html").read_text()):
        assert ("ViT-B/32, not of" in output) != is_paper_encoder


def test_paper_results_follow_retrieval_mode(endpoint, tmp_path):
    write_winogavil(tmp_path, n=2, images=False)
    metrics = evaluate(
        "winogavil",
        tmp_path / "out",
        data=tmp_path,
        methods=["base", "icl", "paper"],
        sweep={"retrieval": ["random", "hybrid"]},
        settings={"reasoner": "openai:fake"},
    )
    assert {variant: values["jaccard"] for variant, values in metrics["paper"].items()} == {
        "base retrieval=random": 60.0,
        "base retrieval=hybrid": 60.0,
        "icl retrieval=random": 64.1,
        "icl retrieval=hybrid": 69.8,
        "paper retrieval=hybrid": 74.7,
    }


def test_resume_rejects_changed_image(cvr, tmp_path):
    command = ("eval", write_class_directories(tmp_path / "in"), "--out", tmp_path / "out")
    cvr(*command)
    write_solid_image(tmp_path / "in" / "red" / "red-0.png", "blue")
    assert "red-0.png" in cvr(*command).err


def test_first_pass_outage_recovers_on_rerun(run_eval, endpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("CVR_RETRIES", "0")
    endpoint.queued_responses = [(500, {}, {})]
    assert "incomplete" in run_eval("--method", "icl").err
    assert run_eval("--method", "icl").metrics["first_passes"][0]["left_out"] == 0


def test_failed_and_unparsed_count_as_wrong(run_eval, endpoint):
    endpoint.queued_responses = [
        (200, make_completion(None, refusal="No."), {}),
        (200, make_completion("AB"), {}),
    ]
    result = run_eval("--method", "no-image", count=4)
    assert (result.status, get_accuracies(result.metrics)) == (1, {"no-image": 50})
    assert "1 failed, 1 unparsed" in result.err


def test_insufficient_quota_stops_and_resumes(run_eval, endpoint, tmp_path):
    endpoint.queued_responses = [None, None, (429, {"error": {"type": "insufficient_quota"}}, {})]
    result = run_eval("--method", "no-image", "--concurrency", "1")
    assert (result.status, len(endpoint.requests)) == (1, 3)
    assert len((tmp_path / "out" / "samples.jsonl").read_text().splitlines()) == 2
    assert get_accuracies(run_eval("--method", "no-image").metrics) == {"no-image": 100}


def test_supervised_pool_is_gold_and_disjoint(run_eval, cvr, tmp_path):
    metrics = run_eval("--method", "icl", "--supervised", count=20).metrics
    (pool,) = (tmp_path / "out" / "pools").iterdir()
    exemplars = [
        json.loads(line) for line in cvr("exemplars", "export", "--pool", pool).out.splitlines()
    ]
    test_ids = {
        json.loads(line)["id"] for line in (tmp_path / "out/samples.jsonl").read_text().splitlines()
    }
    assert (len(exemplars), metrics["methods"]["icl"]["accuracy"]["n"]) == (16, 2)
    assert all(exemplar["gold"] and exemplar["id"] not in test_ids for exemplar in exemplars)
    assert {exemplar["options"][exemplar["answer"][0]] for exemplar in exemplars} == {"red"}


def test_open_answer_grading_and_pick_order(tmp_path):
    rows = [
        {"descriptions": ["a cat"], "question": "What?", "references": ["A cat."]},
        {
            "descriptions": ["dull", "dull too", "bright"],
            "question": "Which?",
            "pick": 1,
            "answer": [2],
        },
    ]
    (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def script(text):
        return (
            text[text.index(": bright") - 1] if ": bright" in text else generate_default_reply(text)
        )

    settings = {"reasoner": ScriptedChatModel(script=script)}
    metrics = evaluate(
        tmp_path / "items.jsonl", tmp_path / "out", methods=["base"], settings=settings
    )
    assert {name: m["value"] for name, m in metrics["methods"]["base"].items()} == {
        "accuracy": 100,
        "judge_rate": 100,
        "match": 100,
    }


def test_judge_compares_logged_methods(run_eval, cvr, tmp_path):
    run_eval("--method", "base", "--method", "caid")
    result = cvr(
        "judge", "base", "caid", "--log", tmp_path / "out", "--json", *REMOTE_MODEL_FLAGS[:2]
    )
    assert json.loads(result.out)["table"]["average of the steps"]["b"]["value"] == 100
    assert (
        "Verdict: a"
        in cvr("judge", "A long exemplar.", "Short.", "-q", "Why?", *REMOTE_MODEL_FLAGS[:2]).out
    )


def test_local_judge_limits_concurrency(run_eval, cvr, tmp_path, monkeypatch):
    def judge_pair(*_):
        thread_ids.add(threading.get_ident())
        threading.Event().wait(0.05)  # An idle thread would be reused.
        return {"id": "0", "error": "Not judged."}

    thread_ids = set()
    run_eval("--method", "base", "--method", "caid")
    monkeypatch.setattr(comparison, "_judge_pair", judge_pair)
    cvr("judge", "base", "caid", "--log", tmp_path / "out", "--reasoner", SMALL_REASONER)
    assert 1 <= len(thread_ids) <= 2


def test_class_directory_and_external_predictions(cvr, tmp_path):
    directory = write_class_directories(tmp_path / "in")
    assert cvr("eval", directory, "--method", "template", "--out", tmp_path / "a").status == 0
    metrics = json.loads((tmp_path / "a" / "metrics.json").read_text())
    assert metrics["methods"]["template"]["top1"]["value"] == 100
    assert metrics["settings"]["template"]["exact"]
    (tmp_path / "theirs.json").write_text(json.dumps({"red-0.png": ["red"], "blue-0.png": ["red"]}))
    output = cvr(
        "eval", directory, "--predictions", tmp_path / "theirs.json", "--out", tmp_path / "b"
    ).out
    assert "16.67" in output
    assert "50.00" in output


def test_list_and_error_print_download_help(cvr, tmp_path):
    assert cvr("eval", "--list").out.count("--data should hold") == 22
    assert (
        "--data should hold"
        in cvr("eval", "eurosat", "--data", tmp_path, "--out", tmp_path / "o").err
    )


def test_tune_captioner_lowers_validation_loss(cvr, tmp_path):
    adapter, flags = (
        tmp_path / "adapter",
        ("--steps", "3", "--rate", "1e-3", "--captioner", SMALL_VIEWER),
    )
    output = cvr("tune-captioner", write_items(tmp_path, 10), "--out", adapter, *flags).out
    before, _, after = output.split()[1:4]
    assert float(after) < float(before)
    models = ("--captioner", f"hf:{adapter}", "--reasoner", SMALL_REASONER)
    result = cvr("ask", "sample:cat", "-q", "What is it?", "--method", "base", "--json", *models)
    assert "cat" in json.loads(result.out)["descriptions"][0]
