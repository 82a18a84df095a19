"""Typed settings from a schema's defaults, then a YAML file, then flags."""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NoReturn, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo

from common.errors import UserError, suggestion
from common.files import read_yaml

SHIPPED_CONFIGS = Path(__file__).parent.parent / "configs"


class Settings(BaseModel):
    """A field's docstring is its `--help` text."""

    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )
    positional: ClassVar[tuple[str, ...]] = ()
    flag_aliases: ClassVar[Mapping[str, str]] = {}

    @field_validator("*", mode="before")
    @classmethod
    def _read_none(cls, value: Any, info: ValidationInfo) -> Any:
        optional = type(None) in get_args(cls.model_fields[str(info.field_name)].annotation)
        return None if optional and value in ("none", "None", ["none"]) else value

    @field_validator("*")
    @classmethod
    def _expand_home(cls, value: Any) -> Any:
        if isinstance(value, list):
            return [item.expanduser() if isinstance(item, Path) else item for item in value]
        return value.expanduser() if isinstance(value, Path) else value


S = TypeVar("S", bound=Settings)


def parse(schema: type[S], argv: Sequence[str] | None, default: str | None = None) -> S:
    """Read the command line. `default` names the config that applies without `--config`."""
    flags, config = read_flags(schema, argv, default)
    name = config or default
    return resolve(schema, find_config(name) if name else None, flags)


def resolve(schema: type[S], config: Path | None, flags: dict[str, Any]) -> S:
    try:
        return schema.model_validate(merge(read_config(config) if config else {}, flags))
    except ValidationError as failure:
        error = failure.errors()[0]
        key = ".".join(str(part) for part in error["loc"])
        where = f"{config}: " if config and not _holds(flags, error["loc"]) else ""
        if error["type"] == "extra_forbidden":
            known = [name for name, _ in _fields(schema)] + list(schema.model_fields)
            raise UserError(f'{where}unknown key "{key}".{suggestion(key, known)}') from None
        if error["type"] == "missing":
            raise UserError(f"{key if key in schema.positional else _flag(key)} is required.") from None
        reason = error["msg"].removeprefix("Value error, ").rstrip(".")
        raise UserError(f'{where}"{key}" cannot be {error["input"]!r}: {reason}.' if key else f"{reason}.") from None


def find_config(name: str, beside: Path = Path()) -> Path:
    """A file of the user's, or a shipped config by its usual name from any folder."""
    for candidate in (beside / Path(name).expanduser(), SHIPPED_CONFIGS.parent / name, SHIPPED_CONFIGS / name):
        if candidate.is_file():
            return candidate
    shipped = [path.relative_to(SHIPPED_CONFIGS.parent).as_posix() for path in SHIPPED_CONFIGS.rglob("*.yaml")]
    raise UserError(f"There is no config file {name}.{suggestion(name, shipped)}")


def read_config(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A config's values, laid over those of the config that its `base` key names."""
    if path.resolve() in children:
        raise UserError(f'{path} is its own "base". Remove that key.')
    values = read_yaml(path)
    base = values.pop("base", None)
    variants: Any = values.get("variants")
    for name, changes in list(variants.items()) if isinstance(variants, dict) else []:
        if isinstance(changes, dict) and "base" in changes:
            variants[name] = merge(_own_values(find_config(str(changes.pop("base")), path.parent)), nest(changes))
    if base is None:
        return values
    return merge(read_config(find_config(str(base), path.parent), (*children, path.resolve())), values)


def _own_values(path: Path) -> dict[str, Any]:
    """What a config changes in its base, which is what a variant takes from it."""
    return {key: value for key, value in read_yaml(path).items() if key != "base"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")


def read_flags(
    schema: type[Settings], argv: Sequence[str] | None, default: str | None
) -> tuple[dict[str, Any], str | None]:
    """The flags that were given, nested like a config, and the value of `--config`."""
    parser = _Parser(description=schema.__doc__, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    if default:
        parser.add_argument("--config", metavar="FILE", help=f"YAML settings, which flags override (default {default})")
    shown = dict(flatten(read_config(find_config(default)))) if default else {}
    fields = dict(_fields(schema))
    for name, field in fields.items():
        _add_flag(parser, schema, name, field, shown.get(name, field.default))
    words = [_hyphenate(word) for word in (sys.argv[1:] if argv is None else argv)]
    namespace, unknown = parser.parse_known_args(words)
    if unknown:
        word = next((word for word in unknown if word.startswith("-")), unknown[0]).split("=")[0]
        raise UserError(f"Unknown argument {word}.{suggestion(word, map(_flag, [*fields, 'config']))}")
    given = vars(namespace)
    config = given.pop("config", None) if default else None
    return nest(given), config


def _add_flag(parser: _Parser, schema: type[Settings], name: str, field: FieldInfo, default: Any) -> None:
    kinds = _kinds(field.annotation)
    text = (field.description or "").replace("%", "%%")
    if not field.is_required() and default not in (None, [], {}) and default is not False:
        text += f" (default {default})"
    if name in schema.positional:
        parser.add_argument(name, nargs="+" if list in kinds else None, help=text)
        return
    names = [_flag(name), *(_flag(alias) for alias, target in schema.flag_aliases.items() if target == name)]
    if bool in kinds:
        parser.add_argument(*names, dest=name, action=argparse.BooleanOptionalAction, help=text)
    elif dict in kinds:
        parser.add_argument(*names, dest=name, type=_mapping, metavar="'{KEY: VALUE}'", help=text)
    else:
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        metavar = "|".join(map(str, choices)) or ("PATH" if Path in kinds else "X")
        parser.add_argument(*names, dest=name, nargs="+" if kinds & {list, tuple} else None, metavar=metavar, help=text)


def _mapping(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError("write it as '{key: value, key: value}'") from error


def _kinds(annotation: Any) -> set[Any]:
    return {get_origin(annotation) or annotation}.union(*map(_kinds, get_args(annotation)))


def _fields(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from _fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield prefix + str(name), value
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")


def _holds(flags: dict[str, Any], location: Sequence[str | int]) -> bool:
    return bool(location) and location[0] in flags


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Only groups of settings merge key by key: a list of classes or losses replaces the one below it."""
    merged = base | changes
    for group in ("augment", "offline"):
        if isinstance(base.get(group), dict) and isinstance(changes.get(group), dict):
            merged[group] = base[group] | changes[group]
    changed = dict(flatten(changes))
    for pending in ("on_cpu", "sweep"):  # These apply later, and must not undo what was set after them.
        if isinstance(base.get(pending), dict) and pending not in changes:
            merged[pending] = {key: value for key, value in base[pending].items() if key not in changed}
    return merged


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted names, as flags have them, in the shape of a config."""
    nested: dict[str, Any] = {}
    for name, value in values.items():
        *parents, leaf = str(name).split(".")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[leaf] = value
    return nested


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _hyphenate(word: str) -> str:
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if word.startswith("--") else word
