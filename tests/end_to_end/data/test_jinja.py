"""The Jinja engine against jinja2, as transformers sets that up, on written and random templates."""

import json
import random
import re
import subprocess
import warnings
from datetime import datetime

import pytest

from support.harness import ROOT

VARIABLES = {
    "n": 3,
    "x": 2.5,
    "s": " Hello, wörld-wide 世界\n",
    "t": "a,b;A,\"q\" 'r' <&>",
    "nothing": None,
    "numbers": [3, 1, 2, 1],
    "words": ["b", "A", "a", "Straße"],
    "d": {"b": 1, "a": [1.0, None, True], "items": "x", "é": {"k": "\x01\u2028😀"}},
    "messages": [
        {"role": "user", "content": "Hi", "n": 2},
        {"role": "assistant", "content": "", "n": 1},
        {"role": "user", "content": "<think>a</think> b"},
    ],
}

WRITTEN = r"""
{% macro f(a, b=n + 1) %}[{{ a }}|{{ b }}]{% endmacro %}{{ f(1), f(b=2), f(*[5, 6]), f(**{'a': 7}) }}
{% macro f(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1, 2, 3, k=4) }}
{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(60) }}
{% macro f() %}{{ late }}{% set n = 9 %}{% endmacro %}{% set late = 1 %}{{ f() }}{{ n }}
{% macro f() %}{{ m }}{% endmacro %}{% for m in numbers %}{{ f() }}{% endfor %}
{% macro f(a) %}<{{ caller(a, 2) }}>{% endmacro %}{% call(p, q) f(1) %}{{ p + q + n }}{% endcall %}
{% filter upper | replace('A', '-') %}banana{% endfilter %}{% set v | trim %} {{ n }} {% endset %}[{{ v }}]
{% set a, (b, c) = 1, (2, 3) %}{{ a, b, c }}{% with a = 5, e = a %}{{ a }}{{ e }}{% endwith %}{{ a }}
{% set v = 0 %}{% for i in numbers %}{{ v }}{% set v = v + i %}{{ v }}{% endfor %}{{ v }}
{% set ns = namespace(all=[]) %}{% for i in numbers %}{% set ns.all = ns.all + [i] %}{% endfor %}{{ ns.all }}
{% set ns = namespace(f=0) %}{% for i in numbers if not ns.f %}{{ i }}{% set ns.f = i == 1 %}{% endfor %}
{% for i in numbers if i > 1 %}{{ loop.index, loop.revindex0, loop.last, loop.length }}{% endfor %}
{% for i in numbers %}{{ loop.previtem }}{{ loop.nextitem }}{{ loop.cycle('a', 'b') }}{% endfor %}
{% for i in [1, 1, 2] %}{{ loop.changed(i) }}{% endfor %}{% for i in [] %}a{% else %}none{% endfor %}
{% for i in numbers %}{% if i == 1 %}{% continue %}{% elif i == 2 %}{% break %}{% endif %}{{ i }}{% endfor %}
{% for i in [1, [2, [3]]] recursive %}{{ loop.depth }}{{ loop(i) if i is iterable else i }}{% endfor %}
{% for k, v in d | dictsort %}{{ k }}={{ v }};{% endfor %}{{ d['items'] }}{{ d.items is callable }}
{% generation %}{% set n = 0 %}{{ n }}{% endgeneration %}{{ n }}{% raw %}{{ n }}{% endraw %}
{{ d | tojson }}{{ d | tojson(indent=2, sort_keys=true) }}{{ d | tojson(true, separators=(',', ':')) }}
{{ {1: 2, none: [], true: {}} | tojson(indent='\t') }}{{ [1e16, 1e-5, 0.1 + 0.2, 1e22, 100.0, -0.0] }}
{{ '<a>' + t | tojson | safe }}{{ '<a>' ~ t | safe }}{{ t | e }}{{ (t | safe).upper() + '&' }}
{{ 'a\tb\x41\u00e9\101\q' "c" }}{{ 0x1f + 0b11 + 0o7 + 1_000 }}{{ {'a': {'b': 1}}['a'].b }}{{ numbers.0 }}
{{ '%s and %r: %5.2f|%-4d|%03d %%' % (s, t, x, n, -n) }}{{ '%(b)s' % d }}{{ '%s-%s' | format(1, 2) }}
{{ '{} {:>6} {:.1f} {k!r} {{}} {:*^7}'.format(1, 'ab', x, 'c', k=t) }}{{ '{0[b]}{0.b:03d}'.format(d) }}
{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | map('upper') | join('/') }}
{{ messages | map(attribute='n', default=7) | sum }}{{ messages | sort(attribute='role,content') }}
{% for g in messages | groupby('role') %}{{ g.grouper }}{{ g.list | length }}{% endfor %}
{% set g = numbers | select('odd') %}{{ g | first }}{{ g | list }}{{ g | list }}{{ 'true' if g }}
{% set comma = joiner() %}{% set c = cycler(1, 2) %}{% for i in numbers %}{{ comma(), c.next() }}{% endfor %}
{{ missing }}{{ missing | length }}{{ missing | default('d') }}{{ 1 in missing }}{{ d.no is defined }}
{{ 7 // -2 }} {{ -7 % 3 }} {{ 2 ** 3 ** 2 }} {{ -2 ** 2 }} {{ 1 / 4 }} {{ 1 < n <= 3 }} {{ 2.5 | round }}
{{ 'ΟΔΟΣ İ'.lower(), "they're ßig".title(), "they're so-so" | title, 'a b c d e f' | truncate(5) }}
{{ 'ok' if true else 1 | no_such_filter }}{{ numbers.append is defined }}
""".strip().split("\n")

REFUSED = {
    "{{ missing.a }}": '"missing" is undefined',
    "a\n{{ 'b' + nothing }}": "at its line 2, a value of type str cannot be joined by +",
    "{{ numbers.append(1) }}": 'the method "append" changes its object',
    "{{ raise_exception('No ' ~ n) }}": 'it raises "No 3"',
    "\n\n{{ n | from_json }}": 'at its line 3, it uses the filter "from_json"',
    "{% include 'other' %}": 'it uses the tag "include"',
    "{% for i in numbers %}": "an endfor is missing",
    "{% if n %}{% endfor %}": 'the tag "endfor" is out of place',
    "{% break %}": "outside any loop",
    "{{ numbers | select | length }}": "generator cannot be asked for its length",
    "{% set d.a = 1 %}": "as a namespace can",
    "{{ ''.__class__.__mro__ }}": '"__class__" is undefined',
}


def ours(sources):
    requests = "".join(json.dumps({"source": source, "variables": VARIABLES}) + "\n" for source in sources)
    program = ROOT / "bazel-bin/tests/support/render_template"
    lines = subprocess.run([program], input=requests.encode(), capture_output=True, check=True).stdout
    return [json.loads(line) for line in lines.splitlines()]


def theirs(source):
    """Returns None if jinja2 fails."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    try:
        with warnings.catch_warnings(action="ignore"):
            return _compile_jinja_template(source).render(VARIABLES)
    except Exception:
        return None


def test_written_templates_render_as_in_jinja2():
    for source, reply in zip(WRITTEN, ours(WRITTEN), strict=True):
        assert reply == {"text": theirs(source)}, source


def test_what_jinja2_rejects_is_refused_with_its_cause():
    for (source, cause), reply in zip(REFUSED.items(), ours(REFUSED), strict=True):
        assert theirs(source) is None
        assert cause in reply["error"]


def test_the_clock_stands_at_one_day():
    pattern = "%d %b %Y|%B %-d, %y|%A %H:%M:%S.%f%z %j %%"
    assert ours([f"{{{{ strftime_now('{pattern}') }}}}"]) == [
        {"text": datetime(2024, 7, 26).strftime(pattern)}
    ]


# A capital letter stands for an expression of a type: S a string, I an integer, F a number, L a list,
# D a dict, B a condition and A anything. The first two forms of each type hold no other expression.
FORMS = {
    "S": """s ; t ; 'a' ; '' ; ',' ; ' x\\ny\\r\\n\\n z ' ; '-12' ; v ; S + S ; A ~ A ; S * I ; S[I:I]
        ; S[::I] ; S[I] ; S | trim ; S | trim(S) ; A | string ; A | upper ; S | lower ; S | title
        ; S | capitalize ; S | reverse ; S | replace(S, S) ; S | replace(S, A, I) ; S | indent
        ; S | indent(I, B, B) ; S | center(I * 9) ; S | e ; S | safe ; S | truncate(9, B, '.', 0)
        ; L | join(S) ; A | tojson ; A | tojson(indent=I) ; S.strip() ; A | tojson(ensure_ascii=B)
        ; S.lstrip(S) ; S.rstrip(S) ; S.title() ; S.swapcase() ; S.join(words) ; S.replace(S, S)
        ; S.removeprefix(S) ; S.removesuffix(S) ; S.zfill(I + 4) ; S.rjust(I, '.') ; S.ljust(I)
        ; '%s|%r' % (A, A) ; '{}|{!r}'.format(A, A) ; '%+6.1f' % F ; S.partition(S)[I]
        ; S.rpartition(S)[I]""",
    "I": """n ; 1 ; 0 ; 2 ; -1 ; -3 ; I + I ; I - I ; I * I ; I // I ; I % I ; -I ; A | length ; A | int
        ; I | abs ; S.find(S) ; S.rfind(S, I) ; S.count(S) ; S.index(S) ; L.count(A) ; L.index(A)
        ; S | wordcount ; numbers | sum ; S.find(S, I, I)""",
    "F": """x ; 0.1 ; I ; F + F ; F * F ; F / F ; F // F ; F % F ; F ** 2 ; F | round(I) ; A | float
        ; F | round(1, 'floor') ; F | round(0, 'ceil')""",
    "L": """numbers ; words ; messages ; [] ; [A, A] ; (A,) ; L + L ; L * I ; L[I:] ; L[I:I:I]
        ; A | list ; L | sort ; L | sort(B, B) ; S.split() ; S.split(S) ; S.split(none, I)
        ; S.rsplit(S, I) ; S.rsplit(none, I) ; S.splitlines(B) ; range(I) | list
        ; range(I, I, I) | list ; L | unique | list ; L | reverse | list ; D | dictsort
        ; D | items | list ; D.values() | list ; L | select | list ; L | reject('string') | list
        ; L | select('>', A) | list ; L | map('string') | list ; L | map(attribute='role') | list
        ; L | selectattr('n', 'defined') | list ; L | rejectattr('content') | list
        ; L | batch(2, A) | list ; L | slice(3, A) | list""",
    "D": "d ; messages[0] ; {} ; {S: A, 'k': A} ; {I: A} ; dict(D, b=A)",
    "B": """true ; false ; not A ; A == A ; A != A ; A < A ; I <= F ; S > S ; A in A ; S not in S
        ; A is defined ; A is none ; A is string ; A is number ; A is mapping ; A is iterable
        ; A is sequence ; A is not false ; A is integer ; I is odd ; I is divisibleby 2 ; S is lower
        ; A is in L ; S.startswith(S) ; S.isdigit() ; S.endswith((S, S)) ; S.isspace() ; S.isalpha()
        ; S.isupper()""",
    "A": """nothing ; missing ; S ; S ; I ; F ; L ; D ; B ; v ; ns.a ; A and A ; A or A ; A if A else A
        ; A if B ; L[I] ; D[S] ; A.role ; D.get(S) ; D.get('b', A) ; A | default(A)
        ; A | default(A, true) ; L | first ; L | last ; L | max ; L | min ; A + A""",
}
FORMS = {kind: [form.strip() for form in forms.split(";")] for kind, forms in FORMS.items()}
# An @ stands for a block.
STATEMENTS = [
    *[
        "{{ A }}",
        "{{ S }}",
        "{{ L }}",
        "{# note #}",
        "{% set v = A %}",
        "{% set ns.a = A %}",
        "{{ v }}{{ ns.a }}",
    ],
    *["{% if A %}@{% endif %}", "{% if B %}@{% elif B %}@{% else %}@{% endif %}", "{{ f(A) }}"],
    *["{% for v in A %}@{{ loop.index }}{% endfor %}", "{% for v in L if B %}@{% else %}@{% endfor %}"],
    *["{% for w in L %}@{% if B %}{% break %}{% elif B %}{% continue %}{% endif %}@{% else %}@{% endfor %}"],
    *["{% set v %}@{% endset %}", "{% filter trim %}@{% endfilter %}", "{% with v = A %}@{% endwith %}"],
    *["{% generation %}@{% endgeneration %}", "{% raw %} {{ n }} {% endraw %}"],
]
PRELUDE = "{% set ns = namespace(a=1) %}{% set v = 'v' %}{% macro f(p) %} {{ p }}{{ v }}{% endmacro %}"


class Writer:
    def __init__(self, seed):
        self.draw = random.Random(seed)

    def fill(self, form, depth):
        return re.sub(r"\b[SIFLDBA]\b", lambda match: self.expression(match[0], depth), form)

    def expression(self, kind, depth):
        form = self.draw.choice(FORMS[kind] if depth > 0 else FORMS[kind][:2])
        text = self.fill(form, depth - 1 if len(form) > 1 else depth)
        # Without brackets, precedence decides what the text means.
        return text if self.draw.random() < 0.1 else f"({text})"

    def block(self, depth):
        def spaced(match):
            space = self.draw.choice(["", "", " ", "\n", "\n  ", " \n\t", "a ", "\r\n\n"])
            if match[0][0] == "{":
                return space + match[0] + self.draw.choice(["", "", "-", "+"])
            return self.draw.choice(["", "", "-", "" if match[0] == "}}" else "+"]) + match[0] + space

        text = ""
        for _ in range(self.draw.randint(1, 2)):
            form = self.draw.choice(STATEMENTS if depth > 0 else STATEMENTS[:7])
            form = self.fill(re.sub(r"\{[{%#]|[}%#]\}", spaced, form), self.draw.randint(0, 2))
            text += re.sub("@", lambda _: self.block(depth - 1), form)
        return text


@pytest.mark.parametrize("count", [1500, pytest.param(40000, marks=pytest.mark.long)])
def test_random_templates_render_as_in_jinja2(count):
    sources = [
        PRELUDE
        + (Writer(seed).block(2) if seed % 3 == 0 else Writer(seed).fill(f"{{{{ {'SILA'[seed % 4]} }}}}", 3))
        for seed in range(count)
    ]
    rendered, differences = 0, []
    for source, reply in zip(sources, ours(sources), strict=True):
        expected = theirs(source)
        rendered += expected is not None
        if expected is None and has_dotted_filter(source):
            continue
        if reply.get("text") != expected and not is_documented_refusal(reply.get("error", "")):
            differences.append((source.removeprefix(PRELUDE), expected, reply))
    assert not differences, "\n".join(map(str, sorted(differences, key=lambda one: len(one[0]))[:25]))
    assert rendered > count / 2


def has_dotted_filter(source):
    """Without brackets a method's name joins a filter's, and only jinja2 refuses that before reaching it."""
    return re.search(r"\| \w+\.\w", source) is not None


def is_documented_refusal(error):
    return any(cause in error for cause in ["cannot be written as text", "that is marked safe"])
