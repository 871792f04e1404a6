"""`why`"""

from nodetender.cli.screens.page import Page
from nodetender.views.stories import Story


def story_page(story: Story, now: float) -> Page:
    page = Page()
    for number, sentence in enumerate(story.now):
        page.line(sentence, "" if number else "bold")
    if story.needs_person:
        page.heading("Needs a person", "bold red")
        for sentence in story.needs_person:
            page.line(sentence, lead="  ")
    if story.notes:
        page.heading("What is being done, and what is not")
        for sentence in story.notes:
            page.line(sentence, lead="  ")
    if not story.moments:
        page.heading("nodetender has recorded nothing about it.", "")
        return page
    page.heading("What happened")
    if not story.complete:
        page.line("Earlier events are left out; --last shows more.", "dim", "  ")
    page.moments(story.moments, now)
    return page
