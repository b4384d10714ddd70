"""A selector's grammar, and the checks made once as its text is compiled."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any, Final

from batonmq.model.errors import InvalidSelector, quoted
from batonmq.model.message import Message
from batonmq.model.selector import operators
from batonmq.model.selector.like import compile_like
from batonmq.model.selector.operators import Evaluate
from batonmq.model.values import Value

if TYPE_CHECKING:
    from lark import Lark, Token

MAX_LENGTH: Final = 65536
MAX_DEPTH: Final = 200  # Each operator and each pair of brackets is a level.

_NUMERIC_STRINGS_PREFIX: Final = "convert_string_expressions:"

_GRAMMAR: Final = r"""
?any_of: all_of ("or"i all_of)*
?all_of: negation ("and"i negation)*
?negation: test | "not"i negation -> negate
?test: sum
     | sum COMPARE sum -> compare
     | sum "is"i [NOT] "null"i -> is_null
     | sum [NOT] "between"i sum "and"i sum -> between
     | sum [NOT] "like"i STRING ["escape"i STRING] -> like
     | sum [NOT] "in"i "(" signed ("," signed)* ")" -> one_of
?sum: product ((PLUS | MINUS) product)*
?product: signed (TIMES signed)*
?signed: atom | (PLUS | MINUS) signed -> sign
?atom: NAME -> name
     | QUOTED_NAME -> quoted_name
     | STRING -> string
     | NUMBER -> number
     | (TRUE | FALSE) -> truth
     | "(" any_of ")" -> brackets

NOT: "not"i
TRUE: "true"i
FALSE: "false"i
PLUS: "+"
MINUS: "-"
TIMES: /[*%]|\/(?!\*)/
COMPARE: /<>|<=|>=|[=<>]/
NAME: /(?!\d)[\w$][\w$]*/
QUOTED_NAME: /"(?:[^"]|"")++"/
STRING: /'(?:[^']|'')*+'/
NUMBER: /0x[0-9a-f]+l?|([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?[ldf]?/i
COMMENT: /--[^\n]*|\/\*.*?\*\//s
%ignore /\s+/
%ignore COMMENT
"""


def compile_selector(text: str, *, numeric_strings: bool = False) -> Callable[[Message], bool]:
    """A test that never raises. `numeric_strings` lets `'12' > 10` hold, as STOMP needs."""
    from lark import UnexpectedInput

    if len(text) > MAX_LENGTH:
        raise InvalidSelector(
            f"the selector has {len(text)} characters; shorten it to {MAX_LENGTH} or fewer"
        )
    if text.startswith(_NUMERIC_STRINGS_PREFIX):
        text, numeric_strings = text.removeprefix(_NUMERIC_STRINGS_PREFIX), True
    if not text.strip():
        return lambda message: True
    try:
        term: Any = _parser(numeric_strings).parse(text)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        fault = "ends early" if ended else f"is wrong at {quoted(text[error.pos_in_stream :], 20)}"
        raise InvalidSelector(
            f"selector {quoted(text)} {fault}; write a condition such as size > 3 AND tag = 'red'"
        ) from None
    condition = _Compiler(numeric_strings).condition(term)
    return lambda message: condition(message) is True


@cache
def _parser(numeric_strings: bool) -> "Lark":
    from lark import Lark  # Slow to import and to build, and most brokers never see a selector.

    # The default lexer would read `a = 1 order = 2` as `a = 1 OR der = 2`.
    compiler: Any = _Compiler(numeric_strings)
    return Lark(_GRAMMAR, start="any_of", parser="lalr", lexer="basic", transformer=compiler)


class _Type(Enum):
    CONDITION = "a condition"
    NUMBER = "a number"
    TEXT = "a string"
    ANY = "a property"


@dataclass(frozen=True)
class _Term:
    evaluate: Evaluate
    type: _Type
    depth: int = 0
    literal: Value = None
    token: "Token | None" = None  # Set for a bare word or number.

    def expect(self, wanted: _Type) -> Evaluate:
        if self.type not in (wanted, _Type.ANY):
            raise InvalidSelector(
                f"the selector has {self.type.value} where {wanted.value} belongs; "
                "write a condition such as size > 3 AND tag = 'red'"
            )
        return self.evaluate


def _above(evaluate: Evaluate, type: _Type, *operands: _Term) -> _Term:
    depth = 1 + max(operand.depth for operand in operands)
    if depth > MAX_DEPTH:
        raise InvalidSelector(
            f"the selector is nested more than {MAX_DEPTH} deep; use flat AND, OR or IN lists"
        )
    return _Term(evaluate, type, depth)


def _test(evaluate: Evaluate, negated: object, *operands: _Term) -> _Term:
    if negated:
        evaluate = operators.unless_null(operator.not_, evaluate)
    return _above(evaluate, _Type.CONDITION, *operands)


def _literal(value: Value, type: _Type, token: "Token | None" = None) -> _Term:
    return _Term(lambda message: value, type, literal=value, token=token)


def _unquote(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0])


def _parse_number(token: str) -> int | float:
    text = token.lower()
    digits = text.removesuffix("l")
    try:
        if digits.startswith("0x"):
            number = int(digits, 16)
        elif digits.isdigit():
            number = int(digits, 8 if digits.startswith("0") else 10)
        else:
            return float(text.rstrip("df"))
        if number <= operators.LONG_LIMIT:
            return number
    except ValueError:
        pass
    raise InvalidSelector(
        f"{quoted(token)} in the selector is not a 64-bit number; write it as a decimal, as in 1e20"
    )


def _hyphenated_name(parts: list[Any]) -> str | None:
    """`my-header`, if these operands and operators are words joined by hyphens with no space."""
    tokens: list[Any] = [part.token if isinstance(part, _Term) else part for part in parts]
    if None in tokens or any(sign != "-" for sign in tokens[1::2]):
        return None
    name = "".join(tokens)
    unbroken = tokens[-1].end_pos - tokens[0].start_pos == len(name)
    return name if unbroken and tokens[0].type == "NAME" else None


class _Compiler:
    """The parser calls the method named after each rule, with the rule's compiled parts."""

    def __init__(self, numeric_strings: bool) -> None:
        self._numeric_strings = numeric_strings

    def condition(self, term: _Term) -> Evaluate:
        if term.type is not _Type.ANY:
            return term.expect(_Type.CONDITION)
        if self._numeric_strings:
            return operators.unless_null(lambda v: operators.from_text(v) is True, term.evaluate)
        return operators.unless_null(lambda value: value is True, term.evaluate)

    def any_of(self, terms: list[_Term]) -> _Term:
        conditions = [self.condition(term) for term in terms]
        return _test(operators.connective(conditions, decided_by=True), False, *terms)

    def all_of(self, terms: list[_Term]) -> _Term:
        conditions = [self.condition(term) for term in terms]
        return _test(operators.connective(conditions, decided_by=False), False, *terms)

    def negate(self, parts: list[Any]) -> _Term:
        return _test(self.condition(parts[-1]), True, parts[-1])

    def compare(self, parts: list[Any]) -> _Term:
        left, symbol, right = parts
        if ordering := operators.ORDERINGS.get(symbol):
            a, b = left.expect(_Type.NUMBER), right.expect(_Type.NUMBER)
        else:
            a, b = left.evaluate, right.evaluate
        test = operators.comparison(ordering or operator.eq, a, b, self._numeric_strings)
        return _test(test, symbol == "<>", left, right)

    def is_null(self, parts: list[Any]) -> _Term:
        term, negated = parts
        value = term.evaluate
        return _test(lambda message: value(message) is None, negated, term)

    def between(self, parts: list[Any]) -> _Term:
        term, negated, low, high = parts
        both = self.all_of([self.compare([term, ">=", low]), self.compare([term, "<=", high])])
        return _test(both.evaluate, negated, both)

    def like(self, parts: list[Any]) -> _Term:
        term, negated, pattern, escape = parts
        matches = compile_like(_unquote(pattern), escape and _unquote(escape))
        test = operators.unless_null(
            lambda value: isinstance(value, str) and matches(value), term.expect(_Type.TEXT)
        )
        return _test(test, negated, term)

    def one_of(self, parts: list[Any]) -> _Term:
        term, negated, *choices = parts
        if any(choice.literal is None or choice.type is _Type.CONDITION for choice in choices):
            raise InvalidSelector("IN takes only strings or numbers; write tag IN ('red', 'blue')")
        values = [choice.literal for choice in choices]
        test = operators.membership(term.evaluate, values, self._numeric_strings)
        return _test(test, negated, term)

    def product(self, parts: list[Any]) -> _Term:
        terms = parts[::2]
        steps = [
            (operators.ARITHMETIC[symbol], term.expect(_Type.NUMBER))
            for symbol, term in zip(["+", *parts[1::2]], terms, strict=True)
        ]
        return _above(operators.calculation(steps, self._numeric_strings), _Type.NUMBER, *terms)

    def sum(self, parts: list[Any]) -> _Term:
        total = self.product(parts)
        if name := _hyphenated_name(parts):
            return _above(operators.property_or(name, total.evaluate), _Type.ANY, total)
        return total

    def sign(self, parts: list[Any]) -> _Term:
        symbol, term = parts
        signed = self.product([_literal(0, _Type.NUMBER), symbol, term])
        if term.literal is None:
            return signed
        value = -term.literal if symbol == "-" else term.literal
        return replace(_literal(value, _Type.NUMBER), depth=signed.depth)

    def brackets(self, terms: list[_Term]) -> _Term:
        return _above(terms[0].evaluate, terms[0].type, *terms)

    def name(self, tokens: list["Token"]) -> _Term:
        return _Term(operators.lookup(str(tokens[0])), _Type.ANY, token=tokens[0])

    def quoted_name(self, tokens: list[str]) -> _Term:
        return _Term(operators.lookup(_unquote(tokens[0])), _Type.ANY)

    def string(self, tokens: list[str]) -> _Term:
        return _literal(_unquote(tokens[0]), _Type.TEXT)

    def number(self, tokens: list["Token"]) -> _Term:
        return _literal(_parse_number(tokens[0]), _Type.NUMBER, tokens[0])

    def truth(self, tokens: list[str]) -> _Term:
        return _literal(tokens[0].lower() == "true", _Type.CONDITION)
