"""Lets several values follow one option, as a shell's glob leaves them. Typer takes only one at a time."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperOption

from graphfix.errors import InputError

_LISTS = ("--inputs", "--cut-at", "--mean", "--std")


class CommandWithLists(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [param for param in self.params if isinstance(param, TyperOption)]
        with_value = {name for option in options if not option.is_flag for name in option.opts}
        models = sum(isinstance(param, TyperArgument) for param in self.params)
        owners, free = _owners(args, with_value)
        # The model may come after a list. It is known by its suffix, or else it ends the first list.
        lists = list(dict.fromkeys(owners.values()))
        likely = sorted(owners, key=lambda at: (not args[at].endswith(".onnx"), lists.index(owners[at]), -at))
        for at in likely[: max(models - len(free), 0)]:
            del owners[at]

        repeated = []
        for at, word in enumerate(args):
            repeated += [owners[at], word] if at in owners else [word]
        ctx.allow_extra_args = True
        rest = super().parse_args(ctx, repeated)
        if rest:
            raise InputError(
                f"{rest[0]!r} is one argument too many. Name the output with -o, and repeat an option for each value."
            )
        return rest


def _owners(args: list[str], with_value: set[str]) -> tuple[dict[int, str], list[str]]:
    """By its position, the option of each further value in a list. Also the words that belong to no option."""
    owners, free, option = {}, [], ""
    words = enumerate(args)
    for at, word in words:
        if word == "--":
            free += args[at + 1 :]
            break
        if word.startswith("-"):
            option = word.partition("=")[0]
            if word in with_value:
                next(words, None)
        elif option in _LISTS:
            owners[at] = option
        else:
            free.append(word)
    return owners, free
