"""The sub-commands by name. Each takes the arguments that follow its name, and returns the exit status."""

from collections.abc import Callable

from dptrain.cli import budget_commands, check_command, model_commands, sharing_commands, training_commands

COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "check": check_command.check,
    "resume": training_commands.resume,
    "tune": training_commands.tune,
    "audit": training_commands.audit,
    "evaluate": model_commands.evaluate,
    "predict": model_commands.predict,
    "explain": model_commands.explain,
    "generate": model_commands.generate,
    "export": sharing_commands.export,
    "report": sharing_commands.report,
    "epsilon": budget_commands.epsilon,
    "budget": budget_commands.budget,
}
