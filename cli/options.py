"""Arguments and options that several commands share. The library checks their values."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def option(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False)


def switch(name: str, help: str) -> Any:
    return Option(name, help=help)


def top_k_value(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


Store = Annotated[Path, Argument(help="The store's folder.")]
Run = Annotated[Path, Argument(help="The folder that train wrote.")]
Questions = Annotated[Path, option("FILE", "Questions: VQA's JSON, or CSV or JSON Lines of image and question.")]
Annotations = Annotated[Path, option("FILE", "The answers: VQA's JSON, or a question file that has them.")]
TrainAnnotations = Annotated[Path | None, option("FILE", "The answers, unless --questions has them.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output file if it exists.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Use = Annotated[list[str] | None, option("NAME", "The feature set to use, where a store has several. Repeatable.")]
Device = Annotated[str | None, option("NAME", "cpu, cuda or cuda:N. Default: a GPU if there is one.")]
Precision = Annotated[
    Any, Option(parser=str, metavar="fp32|bf16", help="Default: bf16 where it is native, but fp32 for VinVL.")
]
MaxMemory = Annotated[str | None, option("SIZE", "Such as 12GB. Default: what the device has free.")]
Ray = Annotated[str | None, option("ADDRESS", "Share the work on a Ray cluster. local: on all GPUs here.")]
OtherStore = Annotated[Path | None, option("DIR", "A store to read in place of the run's own.", "--store")]

Candidates = Annotated[
    int | None, option("N", "Select among this many answers. Default: 5, or 1 (greedy) for a run of --preset thesis.")
]

Preset = Annotated[Any, Option(parser=str, metavar="thesis", help="The thesis's final model. Other flags override it.")]
Model = Annotated[str | None, option("NAME", "A hub name or a folder. Default: google/flan-t5-base.")]
Rank = Annotated[Any, Option(parser=str, metavar="confidence|area|similarity|mixed", help="The order of the objects.")]
TopK = Annotated[str | None, option("K|all", "How many objects to keep. Default: 30 in prompts, all in show.")]
Format = Annotated[str | None, option("none|objects|plain|template", "How objects are written. Default: plain.")]
MaxTokens = Annotated[int | None, option("N", "The prompt's token budget. Default: 192.")]
Holdout = Annotated[float | None, option("SHARE", "The share of images kept for scoring. Default: 0.05.")]
Hints = Annotated[int | None, option("N", "Answers of like training questions to put in the prompt. Default: 5.")]
Encoder = Annotated[str | None, option("NAME", "The encoder of sentences. Default: all-MiniLM-L6-v2.")]
NoCaptions = Annotated[bool, Option("--no-captions", help="Leave captions out of the prompts.")]

RunOut = Annotated[Path, option("RUN", "The run's folder. The same command resumes it.")]
Steps = Annotated[int | None, option("N", "Train for this many steps.")]
Dropout = Annotated[float | None, option("RATE", "Default: 0.")]
Seed = Annotated[int | None, option("N", "Default: 0.")]
Tracker = Annotated[list[str] | None, option("NAME", "Also log to tensorboard, wandb or such. Repeatable.")]

SweepOut = Annotated[Path, option("DIR", "The sweep's folder. The same command resumes it.")]
GridModel = Annotated[str | None, option("NAME", "Use this model in place of the grid's.")]
GridSteps = Annotated[int | None, option("N", "Train for this many steps in place of the grid's.")]
GridEpochs = Annotated[float | None, option("N", "Or for this many passes.")]
GridSeeds = Annotated[list[int] | None, option("N", "Use this seed in place of the grid's. Repeatable.")]
KeepModels = Annotated[bool, switch("--keep-models", "Keep each run's model, not only its answers.")]
Devices = Annotated[list[str] | None, option("NAME", "One run at a time on each. Default: every GPU.")]
