"""privacy.md: what a run protects, in plain words."""

from dptrain.reports.answers import answers, public_data_lines
from dptrain.reports.markdown import as_text, bullets, document
from dptrain.reports.run_facts import RunFacts
from dptrain.reports.statement_lines import sections


def statement(facts: RunFacts) -> str:
    """The statement as Markdown: the two answers, and then every section."""
    blocks = ["# Privacy statement"]
    for answer in answers(facts):
        blocks.append(f"**{answer.question} {answer.reply.value}.** {as_text(answer.reason)}")
    blocks += map(as_text, public_data_lines(facts))
    for section in sections(facts):
        blocks += [f"## {section.heading}", bullets(section.lines)]
    return document(blocks)
