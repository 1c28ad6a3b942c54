"""The loops and conditions around a line, as seen from code that really runs."""

import argparse
import ast
import asyncio
import inspect
import linecache
import subprocess
import sys
import textwrap
import warnings
import zipapp

import pytest

from tracediff.recorder.stacks import blocks, frames

needs_columns = pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 has no columns")


def in_words(found):
    return [f"{block.relation.name} {block.source}".removeprefix("INSIDE ") for block in found]


@pytest.fixture
def seen(tmp_path):
    """Runs code, and returns the blocks of all its frames at each call of `here()`."""

    def run(source, columns=True, saved_as=None):
        source, file, sightings = textwrap.dedent(source), tmp_path / "job.py", []
        file.write_text(saved_as or source, encoding="utf-8")

        def here(value=None):
            own = [f for f in frames.walk(sys._getframe()) if f.f_code.co_filename == str(file)]
            positions = [(str(file), f.f_lineno, f.f_code.co_name) for f in own]
            stack = frames.describe(own) if columns else frames.describe_positions(positions)
            sightings.append(in_words(block for frame in stack for block in frame.blocks))
            return value

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            code = compile(source, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if awaitable := eval(code, {"here": here, "yes": True, "no": False}):
            asyncio.run(awaitable)
        return sightings

    return run


CASES = {
    "nesting": (
        """
        def train():
            for batch in [1]:  # all of it
                if (
                    batch % 10 == 0  # now and then
                ):
                    pass
                else:
                    here(
                        1,
                    )
            here()
        train()
        """,
        [["for batch in [1]", "ELSE if batch % 10 == 0"], []],
    ),
    "a string that looks like code": (
        '''
        def train():
            if yes:
                text = """
        def train():
            while True:
        """
                here()
                text = """
        for x in y:
        """
        train()
        ''',
        [["if yes"]],
    ),
    "one line": ("if yes: here()", [["if yes"]]),
    "a condition is not under itself": ("if here(): pass", [[]]),
    "early exits": (
        """
        def save():
            here()
            if no: return
            for n in [1]:
                if n > 1:
                    continue
                if n > 2:
                    break
                here()
            def inner():
                if no:
                    return
            here()
        save()
        """,
        [[], ["PAST if no", "for n in [1]", "PAST if n > 1"], ["PAST if no"]],
    ),
    "an exit inside another statement": (
        """
        def save():
            try:
                if yes:
                    if no:
                        return
            except OSError:
                return
            here()
        save()
        """,
        [["PAST if yes", "PAST if no", "PAST except OSError"]],
    ),
    "elif": (
        """
        for n in (1, 2):
            if n == 0:
                pass
            elif here(n) == 1:
                here()
            else:
                here()
        """,
        [
            ["for n in (1, 2)", "ELSE if n == 0", *last]
            for last in ([], ["elif here(n) == 1"], [], ["ELSE elif here(n) == 1"])
        ],
    ),
    "match": (
        """
        match here("worker"):
            case "chief":
                pass
            case "worker" if yes:
                here()
        """,
        [[], ['ELSE case "chief"', 'case "worker" if yes']],
    ),
    "try": (
        """
        try:
            1 / here(0)
        except ArithmeticError as error:
            here()
        finally:
            here()
        try:
            pass
        except OSError:
            pass
        else:
            here()
        """,
        [[], ["except ArithmeticError"], [], ["ELSE except OSError"]],
    ),
    "a loop's header and its else": (
        """
        while here(no):
            pass
        else:
            here()
        """,
        [["while here(no)"], []],
    ),
    "expressions": (
        """
        x = here() if yes else 0
        x = 0 if no else here()
        yes and "é" and here()
        no or here()
        here() or no
        """,
        [["if yes"], ["ELSE if no"], ["if yes", 'if "é"'], ["ELSE if no"], []],
    ),
    "a lambda runs where it is called": (
        """
        if yes:
            later = lambda: no or here()
        later()
        """,
        [["ELSE if no"]],
    ),
    "decorators and defaults run outside their function": (
        """
        def outer():
            if yes:
                @here(lambda function: function)
                def inner(
                    default=here(),
                ):
                    here()
            inner()
        outer()
        """,
        [["if yes"], ["if yes"], []],
    ),
    "a notebook's cell that awaits": (
        """
        import asyncio
        for n in [1]:
            await asyncio.sleep(0)
            here()
        """,
        [["for n in [1]"]],
    ),
    "tabs": ("class A:\n\tdef f():\n\t\tif yes:\n\t\t\there()\nA.f()", [["if yes"]]),
}


@pytest.mark.parametrize("columns", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_what_decides_whether_a_call_runs(seen, name, columns):
    if name == "match" and sys.version_info < (3, 10):
        pytest.skip("Python 3.9 has no match statement")
    source, expected = CASES[name]
    assert seen(source, columns) == expected


@needs_columns
def test_calls_on_one_line_are_told_apart(seen):
    source = """
        if here(yes): here()
        for flag in (yes, no): here() if flag else here()
    """
    loop = "for flag in (yes, no)"
    assert seen(source) == [[], ["if here(yes)"], [loop, "if flag"], [loop, "ELSE if flag"]]


def test_without_columns_only_what_holds_for_every_call_is_claimed(seen):
    assert seen("for n in [1]: here() if n else here()", columns=False) == [["for n in [1]"]]


@needs_columns
@pytest.mark.parametrize("form", ["[%s]", "{%s}", "list(%s)", "{0: %s}"])
def test_a_comprehension_is_a_loop_and_its_filter_a_condition(seen, form):
    source = "if yes:\n    " + form % "here() for n in here([1]) if here(n)"
    loop = ["if yes", "for n in here([1])"]
    assert seen(source) == [["if yes"], loop, [*loop, "if here(n)"]]


def test_in_a_file_that_no_longer_parses_whole_functions_still_count(seen):
    source = "def f():\n    if yes:\n        here()\nif no or yes:\n    f()\n"
    assert seen(source, saved_as=source + "half an (edit\n") == [["if yes"]]


def test_the_job_hears_no_warning_and_keeps_its_filters(seen):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        before = list(warnings.filters)
        assert seen('if "\\d":\n    here(1if yes else 2)') == [['if "\\d"']]
        assert (heard, warnings.filters) == ([], before)


def test_a_line_inside_brackets_belongs_to_the_statement_that_opened_them():
    lines = textwrap.dedent(CASES["nesting"][0]).splitlines(keepends=True)
    starts = [blocks.statement_start(lines, number, "train") for number in (5, 7, 9, 10, 11, 12)]
    assert starts == [4, 7, 9, 9, 9, 12]


def test_parsing_one_function_gives_what_parsing_its_file_does():
    lines = linecache.getlines(inspect.getsourcefile(argparse))
    functions = [n for n in ast.walk(ast.parse("".join(lines))) if isinstance(n, ast.FunctionDef)]
    innermost = {n: f.name for f in functions for n in range(f.body[0].lineno, f.end_lineno + 1)}
    found = 0
    for number, function in list(innermost.items())[::5]:
        if lines[number - 1].strip():
            around = blocks.enclosing_blocks(lines, number, function)
            assert around == blocks.enclosing_blocks(lines, number, "<module>"), number
            found += bool(around)
    assert found > 100


def test_a_zipapp_has_its_source(tmp_path):
    (tmp_path / "app" / "model").mkdir(parents=True)
    (tmp_path / "app" / "__main__.py").write_text("import model\nif model:\n    model.show()\n")
    (tmp_path / "app" / "model" / "__init__.py").write_text(
        "import sys\nfrom tracediff.recorder.stacks import frames\n"
        "def show():\n"
        "    stack = frames.describe(frames.walk(sys._getframe()))\n"
        "    print([f.source[:12] for f in stack], stack[0].blocks[0].source)\n"
    )
    zipapp.create_archive(tmp_path / "app", compressed=True)
    printed = subprocess.check_output([sys.executable, "app.pyz"], cwd=tmp_path, text=True)
    assert printed == "['model.show()', 'stack = fram'] if model\n"
