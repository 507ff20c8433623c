"""Prints the command reference, from the same text as --help.

python docs/write_commands.py > docs/commands.md
"""

from typer.main import get_command

from lookonce.cli.app import app

OPENING = """# Commands

Every command takes `--help`. `--json` prints one document on standard output (`prompts`: one for each line), and
progress goes to standard error. A failure gives one message and a status that is not 0.
`docs/write_commands.py` writes this page.
"""


def leaves(command, path):
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, child in getattr(command, "commands", {}).items():
        yield from leaves(child, [*path, name])


def row(parameter):
    if parameter.param_type_name == "argument":
        usage = parameter.name.upper()
    else:
        usage = ", ".join(parameter.opts + parameter.secondary_opts) + f" {parameter.metavar or ''}"
    cells = [f"`{usage.strip()}`", parameter.help + " Required." * (parameter.required and usage.startswith("-"))]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def page():
    sections = [OPENING]
    for name, command in leaves(get_command(app), []):
        summary, example = command.help.split("\n\nExample: ")
        rows = "\n".join(row(parameter) for parameter in command.params if parameter.name != "as_json")
        sections.append(f"## {name}\n\n{summary}\n\n    {example}\n\n| Takes | Meaning |\n| --- | --- |\n{rows}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    print(page(), end="")
