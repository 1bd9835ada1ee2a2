"""A model or an adapter, written in another format by a worker."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from warmlm.errors import NotAModel, SettingsError, SourceError, WriteFailed
from warmlm.pool.adapters import Registered
from warmlm.pool.engine_choice import check_settings, described_engines
from warmlm.pool.installing import install_engine
from warmlm.pool.worker.process import run_one_off
from warmlm.settings import ModelSettings
from warmlm.store.adapter import read_adapter
from warmlm.store.adapter_fit import fit_adapter
from warmlm.store.card import ModelCard
from warmlm.store.inventory import is_adapter
from warmlm.store.judgement import check_runs_on
from warmlm.store.source import Source, locate, parse_source, read_source
from warmlm.store.work_folder import work_folder
from warmlm_engines.descriptor import Descriptor
from warmlm_engines.protocol import ExportAdapter, Exported, ExportModel, Quantization, Recipe
from warmlm_engines.weights import AdapterFormat


@dataclass(frozen=True, slots=True)
class Conversion:
    target: Path
    format: AdapterFormat
    before_download: Callable[[Source], None]

    def run(
        self, text: str, *, quantize: Quantization | None, adapter: str | None, base: str | None
    ) -> None:
        _check_free(self.target)
        if self.format != "gguf" and self.target.suffix.lower() == ".gguf":
            raise SettingsError(f"{self.format} is written as a folder, not as a .gguf file")
        source = parse_source(text, adapter=base is not None)
        path = self._locate(source, judge=None if base else self._judge)
        if base is None and not is_adapter(path):
            self._write(self._model(read_source(source, path), quantize, adapter))
        elif quantize or adapter:
            raise SettingsError(f"{text} is an adapter, and --quantize and --adapter need a model")
        else:
            self._write(self._adapter(path, base))

    def _model(
        self, card: ModelCard, quantize: Quantization | None, adapter: str | None
    ) -> ExportModel:
        if self.format == "peft":
            raise SettingsError("peft is a format of adapters; a model can become gguf or mlx")
        engine = self._engine
        settings = ModelSettings(source=str(card.weights.path), quantize=quantize)
        check_settings(engine, card, settings)
        asyncio.run(install_engine(engine))
        fused = None
        if adapter:
            merged = Registered(adapter, parse_source(adapter, adapter=True))
            fused = merged.fitted(merged.read(), card.weights, engine)
        elif card.format == self.format:
            raise SettingsError(f"the model is in the format {card.format} already")
        quantize = quantize or ("none" if card.quantized or card.pooling else "q8")
        projector = card.projector if card.projector and engine.sees(card.projector) else None
        recipe = Recipe(card.weights, quantize, fused, card.pooling, projector)
        return ExportModel(engine.name, recipe, card.sampling, self.target)

    def _adapter(self, path: Path, base: str | None) -> ExportAdapter:
        card = read_adapter(path)
        if not (name := base or card.base_name):
            raise SettingsError("the adapter does not name its model; give that with --base")
        try:
            source = parse_source(name)
            weights = read_source(source, self._locate(source)).weights
        except SourceError as error:
            raise SourceError(f"the adapter's model (see --base): {error}") from error
        if weights.is_gguf and self.format != "gguf":
            raise SettingsError(f"for {self.format}, --base must be a checkpoint, not a GGUF file")
        return ExportAdapter(fit_adapter(card, weights), weights, name, self.format, self.target)

    @property
    def _engine(self) -> Descriptor:
        return next(e for e in described_engines().values() if e.own_format == self.format)

    def _judge(self, card: ModelCard) -> None:
        if self.format != "peft":
            check_runs_on(self._engine, card)

    def _locate(self, source: Source, judge: Callable[[ModelCard], None] | None = None) -> Path:
        self.before_download(source)
        try:
            return locate(source, judge=judge)
        except NotAModel:
            return locate(source)

    def _write(self, order: ExportModel | ExportAdapter) -> None:
        """In a hidden folder beside the target, which gets its name only when it is whole."""
        try:
            self.target.parent.mkdir(parents=True, exist_ok=True)
            with work_folder(self.target) as work:
                partial = work / self.target.name
                asyncio.run(run_one_off(replace(order, target=partial), Exported))
                # A model that sees has a second file, which goes first.
                written = sorted(work.iterdir(), key=partial.__eq__)
                for each in written:
                    _check_free(self.target.with_name(each.name))
                for each in written:
                    each.rename(self.target.with_name(each.name))
        except OSError as error:
            raise WriteFailed(f"cannot write {self.target}: {error.strerror}") from error


def _check_free(target: Path) -> None:
    if os.path.lexists(target):
        raise SettingsError(f"{target} exists already")
