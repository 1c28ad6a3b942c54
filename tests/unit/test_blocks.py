import pytest

from tracediff.recorder.stacks.blocks import enclosing_blocks, statement_start

SOURCE = """\
if __name__ == "__main__":
    def train():
        if not is_chief:
            return
        for batch in data:  # all of it
            if (
                step % 10 == 0
            ):
                log(
                    loss,
                )
            else:
                skip()
        done()
""".splitlines()


@pytest.mark.parametrize(
    ("number", "around"),
    [
        (3, []),
        (5, ["past if not is_chief", "for batch in data"]),
        (10, ["past if not is_chief", "for batch in data", "if ( step % 10 == 0 )"]),
        (13, ["past if not is_chief", "for batch in data", "else of if ( step % 10 == 0 )"]),
        (14, ["past if not is_chief"]),
    ],
)
def test_the_loops_and_conditions_around_a_line_within_its_function(number, around):
    assert [block.source for block in enclosing_blocks(SOURCE, number)] == around


def test_a_line_inside_brackets_belongs_to_the_statement_that_opened_them():
    assert [statement_start(SOURCE, number) for number in (7, 9, 10, 11, 13)] == [6, 9, 9, 9, 13]
