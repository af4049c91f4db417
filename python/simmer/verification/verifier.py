"""Builds a firmware directory as it is on disk, runs it, and measures its costs and its correctness."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np

from simmer.budget import Cost
from simmer.data.dataset import Split
from simmer.data.input_encoder import create_input_encoder
from simmer.graph import Graph
from simmer.graph.model import Model
from simmer.install import has_full_install
from simmer.log import logger
from simmer.options import Options
from simmer.quantize import reference
from simmer.report.html import ErrorSample
from simmer.report.schema import BudgetFields, Check, ParitySummary, VerifyResult
from simmer.targets import plugin, toolchain
from simmer.targets.device import EmulatedFirmware
from simmer.targets.firmware import Firmware
from simmer.targets.head import HostHead
from simmer.targets.host import PORTABLE_FLAGS, HostFirmware
from simmer.targets.serial.board import BoardFirmware
from simmer.targets.timing import describe_cycle_model
from simmer.tasks.registry import get_model_task
from simmer.verification import parity
from simmer.verification.checks import check_budget

_MAX_AGREEMENT_MACS = 10**11
_MAX_AGREEMENT_SAMPLE_COUNT = 1000
_PORTABLE_BACKEND = "portable C"


class FirmwareVerifier:
    """Builds, runs and checks one firmware directory.

    `estimate` supplies every cost if the cross tools are missing, and the cycles if QEMU lacks plugins.
    """

    def __init__(
        self, directory: Path, model: Model, options: Options, test: Split | None, estimate: Cost
    ) -> None:
        self._directory, self._model, self._options, self._test = directory, model, options, test
        self._estimate = estimate
        self._encoder = create_input_encoder(model, options)
        self._missing_tools = toolchain.find_missing_tools(options.core)
        self.error_samples: list[ErrorSample] = []

    @cached_property
    def cost(self) -> Cost:
        if self._missing_tools:
            return self._estimate
        logger.info(f"Building and measuring the firmware for {self._options.core.name}")
        if self._estimate_reason:
            return Cost(self._device.sizes.flash_bytes, self._device.ram_bytes, self._estimate.cycles)
        return self._device.cost(self._sample_inputs(1)[0])

    @cached_property
    def host(self) -> HostFirmware:
        return HostFirmware(self._directory, self._options.name)

    def run(self, sample_count: int | None = None, board: BoardFirmware | None = None) -> VerifyResult:
        """Run the checks of parity, budget and agreement, and score the test split if there is one."""
        options, model, cost, reason = self._options, self._model, self.cost, self._estimate_reason
        default_count = parity.get_default_sample_count(model.graph)
        if board:
            default_count = min(default_count, board.default_sample_count)
        summary, checks = self._check_parity(board, sample_count or default_count)
        checks.append(_make_self_test_check("self test", self._run_self_test()))
        if board:
            checks.append(_make_self_test_check("self test on board", board.run_self_test()))
        if model.cut:
            checks.append(self._check_head(model.cut))
        estimate_note = f"the planner's estimate, since {reason}; " if reason else ""
        result = VerifyResult(
            name=options.name,
            target=options.core.name,
            macs=model.graph.macs,
            **asdict(cost),
            costs_measured=not reason,
            sizes_measured=not self._missing_tools,
            cycle_model=estimate_note + describe_cycle_model(options.core),
            budget=BudgetFields(**asdict(options.budget)),
            parity=summary,
            checks=checks + check_budget(options.budget, cost, not self._missing_tools, not reason),
        )
        if options.clock:
            result.clock_hz, result.milliseconds = options.clock, 1000 * cost.cycles / options.clock
        if model.float_graph:
            self._check_agreement(model.float_graph, result)
        if self._test and model.labels:
            task = get_model_task(model)
            evaluation, self.error_samples = task.evaluate_firmware(
                model, self.host, self._encoder, self._test
            )
            result.merge(evaluation)
            result.test_pictures = len(self._test)
        return result

    @cached_property
    def _estimate_reason(self) -> str | None:
        """Return why cycles cannot be counted on the emulator, or None if they can."""
        core = self._options.core
        if self._missing_tools:
            return "the cross tools are missing"
        if (command := core.emulator_command) and plugin.find_api_version(core) is None:
            return f"{command[0]} was built without plugins"
        return None

    @cached_property
    def _device(self) -> EmulatedFirmware:
        return EmulatedFirmware(self._directory, self._options.name, self._options.core)

    def _sample_inputs(self, count: int) -> np.ndarray:
        if self._test:
            return self._encoder.encode(self._test.sample(count, self._options.seed).pictures(slice(None)))
        return self._encoder.generate_inputs(count, self._options.seed)

    def _check_parity(self, board: Firmware | None, sample_count: int) -> tuple[ParitySummary, list[Check]]:
        core, inputs = self._options.core, self._sample_inputs(sample_count)
        backends: dict[str, Firmware] = {"host": self.host}
        backends[_PORTABLE_BACKEND] = HostFirmware(self._directory, self._options.name, PORTABLE_FLAGS)
        if not self._missing_tools:
            backends.setdefault(core.name, self._device)
        if board:
            backends["board"] = board
        logger.info(f"Comparing bytes with the integer reference: {', '.join(backends)}")
        results, checks = parity.compare_with_reference(self._model, inputs, backends), []
        for backend, result in results.items():
            detail = f"equals the integer reference on {len(inputs)} inputs"
            if count := result.mismatch_count:
                detail = f"{count} bytes differ; the first layer that differs is {result.first_layer}"
            checks.append(Check.from_result("parity", f"parity on {backend}", not count, detail))
        if self._missing_tools:
            reason = (
                f"flash, RAM and cycles are estimates too: {', '.join(self._missing_tools)} not found; "
                f"{toolchain.get_install_hint(core)}"
            )
            checks.append(Check.from_skip("parity", f"parity on {core.name}", reason))
        summary = ParitySummary(
            samples=len(inputs),
            inputs="test images" if self._test else "generated inputs",
            mismatches=sum(result.mismatch_count for result in results.values()),
            first_layer=next(
                (result.first_layer for result in results.values() if result.mismatch_count),
                None,
            ),
            checked=[backend for backend in results if backend != _PORTABLE_BACKEND],  # It runs on the host.
        )
        return summary, checks

    def _check_agreement(self, float_graph: Graph, result: VerifyResult) -> None:
        """Add the comparison with PyTorch to `result`. This imports torch in the full install."""
        if not has_full_install():
            result.checks.append(
                Check.from_skip("agreement", "agreement with PyTorch", "needs the full install")
            )
            return
        from simmer.pipeline.agreement import check_agreement, measure_agreement

        graph, is_generated = self._model.graph, not self._test
        count = min(max(_MAX_AGREEMENT_MACS // max(graph.macs, 1), 1), _MAX_AGREEMENT_SAMPLE_COUNT)
        inputs = self._sample_inputs(result.parity.samples if is_generated else count)
        result.agreement = measure_agreement(float_graph, graph, self.host, inputs, is_generated)
        result.checks.append(check_agreement(result.agreement, is_generated))

    def _check_head(self, cut: str) -> Check:
        graph, name = self._model.graph, self._options.name
        head = HostHead(self._directory, name, [graph[output].shape for output in graph.outputs])
        tensors = reference.run(graph, self._sample_inputs(parity.TRACED_SAMPLE_COUNT))
        pairs = zip(graph.outputs, head.run(tensors[cut]), strict=True)
        passed = all(np.array_equal(tensors[output], actual) for output, actual in pairs)
        detail = f"{name}_head.h {'equals' if passed else 'differs from'} the integer reference on the host"
        return Check.from_result("parity", "head alone", passed, detail)

    def _run_self_test(self) -> int:
        arena, library = self.host.allocate_arena(), self.host.library
        self_test = library.get_function("int", f"{self._options.name}_self_test", "void *, size_t")
        return self_test(library.ffi.from_buffer(arena), len(arena))


def _make_self_test_check(name: str, status: int) -> Check:
    detail = f"it returned status {status}" if status else "the checksum and the known answer match"
    return Check.from_result("parity", name, status == 0, detail)
