"""Writing an export: a reduced run folder, with a statement of its own, a model card and an ONNX file."""

from dataclasses import replace
from pathlib import Path

from dptrain.config.loading import Settings, flattened
from dptrain.errors import DptrainError
from dptrain.extras import require
from dptrain.files import refuse_unless_free, write_folder
from dptrain.inference.export.allowed import OF_THE_SIZE, base_model_files, shared_settings, shared_summary
from dptrain.inference.export.language import adapter_files, merged_files
from dptrain.inference.trained import Trained
from dptrain.objectives import build_objective
from dptrain.observer import Observer
from dptrain.reports.card import Signature, TextUsage, model_card
from dptrain.reports.facts import RunFacts
from dptrain.reports.hand_over import export_statement
from dptrain.runs.checkpoint import tensor_bytes
from dptrain.runs.commitment import saved_caveats
from dptrain.runs.folder import THIS_FOLDER, RunFolder, read_record, record_text, settings_text
from dptrain.runs.saved_model import saved_weights


def write_export(
    run: RunFolder, settings: Settings, place: Path, observer: Observer, adapter: bool = False
) -> tuple[RunFacts, list[str]]:
    """Write the export of a finished run, whole or not at all. Returns what it states, and its files.

    With `adapter`, a language model's LoRA adapter is written in place of its merged weights.
    """
    if run.is_export:
        raise DptrainError(f"{run.path} is an export already: copy the folder as it is")
    if run.summary.exists() and not run.preprocessing.exists() and not run.model.exists():
        raise DptrainError(f"{run.path} holds no trained model")
    trained = Trained(run, settings, observer)
    if place.resolve() == run.path.resolve():
        raise DptrainError(f"-o {place} is the run folder itself: name a new folder")
    refuse_unless_free(place)
    weights, names = saved_weights(run).tensors, RunFolder(place)
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        observer.note("some of the run's weights are not finite, as after training that diverged")
    files: dict[str, bytes | str] = {names.model.name: tensor_bytes(weights)}
    kept = shared_settings(settings)
    names_base = adapter and Path(str(settings["model"].get("name"))).is_dir()
    usage: Signature | TextUsage | str
    if build_objective(trained.config.objective).predicts_text:
        files |= adapter_files(trained, weights) if adapter else merged_files(trained)
        kept["model"]["name"] = settings["model"]["name"] if adapter else THIS_FOLDER
        usage = TextUsage(trained.text_format.form, adapter)
        if names_base:
            observer.note(f"the adapter needs its base model, and names its folder: {kept['model']['name']}")
    elif adapter:
        raise DptrainError("--adapter is for a language model, trained with objective=causal_lm")
    else:
        files |= base_model_files(settings)
        usage = _add_onnx_file(files, names.onnx.name, trained, observer)

    encoding, summary = trained.encoding, shared_summary(trained.summary, settings)
    size_shared = "dataset_size" in summary
    facts = RunFacts(
        summary,
        flattened(settings),
        encoding.public,
        encoding.outputs,
        [],
        saved_caveats(run),
        encoding.survey,
    )
    sized = replace(facts, summary=summary | {name: trained.summary.get(name) for name in OF_THE_SIZE})
    files |= {
        names.config.name: settings_text(kept),
        names.preprocessing.name: record_text(read_record(run.preprocessing)),
        names.statement.name: export_statement(sized, size_shared, names_base),
        names.summary.name: record_text(summary),
    }
    files[names.card.name] = model_card(facts, flattened(kept), usage)
    write_folder(place, files)
    return facts, sorted(files)


def _add_onnx_file(
    files: dict[str, bytes | str], name: str, trained: Trained, observer: Observer
) -> Signature | str:
    """Returns what the file takes and gives, or the reason why there can be none."""
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, "export", "dptrain export")
    from dptrain.inference.export.onnx_file import NoOnnxFile, onnx_file

    try:
        files[name], signature = onnx_file(trained)
    except NoOnnxFile as error:
        observer.note(f"there is no {name}: {error.reason}" + f" ({error.detail})" * bool(error.detail))
        return error.reason
    return signature
