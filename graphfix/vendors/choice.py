"""Which toolchains a run needs. What cannot be done is refused before any work."""

import re
from collections.abc import Iterable
from pathlib import Path

from graphfix.errors import InputError
from graphfix.targets.profile import Target
from graphfix.vendors.toolchains import Board, Toolchain, installed_toolchain, toolchain_named

TFLITE = ".tflite"


def board_of(target: Target) -> Board | None:
    return next((board for name in target.toolchains if (board := toolchain_named(name).board)), None)


def is_tflite(binary: Path | None) -> bool:
    return binary is not None and binary.suffix.lower() == TFLITE


def bundles_tflite(target: Target, bundle: Path | None) -> bool:
    return bundle is not None and (board := board_of(target)) is not None and board.takes_tflite


def needs_compiler(target: Target, binary: Path | None, bundle: Path | None) -> bool:
    """A .tflite needs none."""
    return bool(binary and not is_tflite(binary)) or bool(bundle and not bundles_tflite(target, bundle))


def toolchains_for(
    target: Target, vendor: bool | str | Iterable[str], binary: Path | None, bundle: Path | None
) -> list[Toolchain]:
    """Those that the user asked for, and the one that compiles the binary."""
    if not vendor and not binary and not bundle:
        return []
    board = board_of(target)
    if bundle and not board:
        raise InputError(f"graphfix knows no runtime for the boards of {target.name}, so it cannot write a bundle.")
    if binary and not (is_tflite(binary) and board and board.takes_tflite):
        _check_binary(binary, target)
    compiles = needs_compiler(target, binary, bundle)
    return choose_toolchains(target, vendor, compiles) if vendor or compiles else []


def _check_binary(binary: Path, target: Target) -> None:
    compiler = next((found for found in map(toolchain_named, target.toolchains) if found.binary_suffix), None)
    if not compiler and is_tflite(binary):
        raise InputError(f"graphfix knows no TFLite delegate for {target.name}, so it cannot write {binary}.")
    if compiler and (reason := compiler.unloadable(target.chip)):
        raise InputError(f"Cannot write {binary} for {target.name}. {reason}")
    if compiler and binary.suffix.lower() in {TFLITE, ".nb", ".rknn"} - {compiler.binary_suffix}:
        raise InputError(f"{target.name} does not run {binary.suffix} files. Name a {compiler.binary_suffix} file.")


def choose_toolchains(target: Target, names: bool | str | Iterable[str], for_binary: bool) -> list[Toolchain]:
    """True stands for all of the target's that are installed."""
    if not isinstance(names, bool):
        chosen = [installed_toolchain(name) for name in ([names] if isinstance(names, str) else names)]
    elif not target.toolchains:
        raise InputError(f"graphfix knows no toolchain for {target.name}, so it cannot ask the vendor.")
    else:
        offered = [toolchain_named(name) for name in target.toolchains]
        chosen = [toolchain for toolchain in offered if toolchain.installed and names]
        if not chosen and not for_binary:
            chosen = [installed_toolchain(offered[0].name)]
    if for_binary and not any(toolchain.binary_suffix for toolchain in chosen):
        compilers = [name for name in target.toolchains if toolchain_named(name).binary_suffix]
        if not compilers:
            raise InputError(f"No toolchain for {target.name} compiles for the board.")
        check_chip(toolchain_named(compilers[0]), target, for_binary)
        chosen.append(installed_toolchain(compilers[0]))
    for toolchain in chosen:
        check_chip(toolchain, target, for_binary)
    return chosen


def check_chip(toolchain: Toolchain, target: Target, for_binary: bool) -> None:
    """Refuses to guess a chip, as a binary runs only on the one that it was compiled for."""
    if not toolchain.binary_suffix and not toolchain.needs_chip:
        return
    if not target.chip:
        if for_binary or toolchain.needs_chip:
            raise InputError(
                f"{toolchain.name} compiles for one chip, and the profile {target.name} names none. "
                f'Add your board\'s to the profile, as in: chip = "{toolchain.example_chip}"'
            )
    elif not re.fullmatch(toolchain.chips, target.chip):
        raise InputError(
            f"{toolchain.name} does not compile for {target.chip!r}, the chip of {target.name}. "
            f"Its chips have names like {toolchain.example_chip!r}."
        )
    elif for_binary and target.inherits_chip:
        raise InputError(
            f"A binary runs on only one chip, and the profile {target.name} takes {target.chip!r} from its base. "
            f'Name your board\'s in the profile itself. If it is the same, add: chip = "{target.chip}"'
        )
