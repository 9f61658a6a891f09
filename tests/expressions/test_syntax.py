import pytest

from FLAF.config.cross_sections import calculate
from FLAF.errors import ConfigError
from FLAF.expressions.syntax import parse


@pytest.mark.parametrize(
    "spellings",
    [
        ("a>1&&b<2", "a > 1 and b < 2", "(a > 1) & (b < 2)", "a > 1 & b < 2", "((a>1))\n&& b<2"),
        ("a>1 || b>1 && c>1", "a > 1 | b > 1 & c > 1", "a > 1 or (b > 1 and c > 1)"),
        ("!(a == b)", "not a == b", "~(a == b)"),
        ("60 < m <= 120", "60 < m && m <= 120"),
        ("c ? a : b", "a if c else b", "np.where(c, a, b)"),
        ("c ? a : d ? b : e", "a if c else b if d else e", "c ? a : (d ? b : e)"),
        ("abs(x)", "std::abs(x)", "fabs(x)", "TMath::Abs(x)", "np.abs(x)"),
        ("1.f", "1.0", "1.", "10e-1"),
        ("16", "0x10", "16u", "16UL", "0b10000"),
        ("true", "True"),
        ("-x ** 2", "-(x ** 2)", "-pow(x, 2)"),
        ("2 ** 3 ** x", "2 ** (3 ** x)"),
        ("a - b - c", "(a - b) - c"),
        ("a && (b && c)", "(a && b) && c"),
        ("x[0]", "x.at(0)"),
        ("len(x)", "x.size()"),
        ("float(n)", "static_cast<double>(n)"),
    ],
)
def test_spellings_of_one_expression_have_one_text_that_parses_to_itself(spellings):
    (text,) = {parse(spelling).text for spelling in spellings}
    assert parse(text).text == text


def test_names_are_the_columns_and_not_the_functions():
    assert parse("abs(eta) < 2.4 && Jet_pt[i] > 30 || true").names == {"eta", "Jet_pt", "i"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("!a == b", "ambiguous"),
        ("~a > 1", "ambiguous"),
        ("bits & 2 == 2", "different things"),
        ("a < b == c", "ambiguous"),
        ("a < b > c", "ambiguous"),
        ("x ^ 2", "power"),
        ("a = 1", "'=='"),
        ("n > 010", "octal"),
        ("sqr(x)", "'sqrt'"),
        ("abs(x, y)", "1 argument"),
        ("Muon.pt > 1", "Muon_pt"),
        ("(a", "expected '\\)'"),
        ("a b", "found 'b'"),
        ("", "found the end"),
        ("x > 1e999", "out of range"),
        ("__import__('os')", "not a name"),
        pytest.param("(" * 5000 + "a" + ")" * 5000, "nested", id="brackets"),
        pytest.param("a" + "+a" * 5000, "nested", id="sum"),
        pytest.param("abs(" * 5000 + "a" + ")" * 5000, "nested", id="calls"),
        pytest.param("a" + "||a" * 20_000, "terms", id="terms"),
        pytest.param("a" * 300_000, "longer", id="length"),
    ],
)
def test_what_is_ambiguous_wrong_or_too_large_is_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        parse(text)


def test_the_deepest_expression_allowed_still_parses_from_its_canonical_text():
    text = parse("-" * 99 + "a").text
    assert parse(text).text == text


def test_arithmetic_takes_names_that_are_not_identifiers():
    values = {"1pb": 1.0, "WWto4Q-1Jets": 6.0, "WWto4Q": 100.0}
    expression = parse("WWto4Q-1Jets * 1/3 + WWto4Q - 1pb", ("1pb", "WWto4Q-1Jets"))
    assert calculate(expression, values.__getitem__) == 101


@pytest.mark.parametrize("text", ["1 / 0", "sqrt(-1)", "9 ** 9 ** 9", "1 > 0", "true"])
def test_arithmetic_without_a_finite_number_is_refused(text):
    with pytest.raises(ConfigError):
        calculate(parse(text), float)
