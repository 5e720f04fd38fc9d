"""The attributes that spans and metrics share."""


def operation(name: str, kind: str, task: str) -> dict[str, str]:
    return {
        "messaging.system": "aiopq",
        "messaging.operation.name": name,
        "messaging.operation.type": kind,
        "messaging.destination.name": task,
    }


def priority_class(priority: int) -> str:
    return "high" if priority > 0 else "low" if priority < 0 else "normal"


def error_type(error: BaseException) -> str:
    kind = type(error)
    prefix = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    return prefix + kind.__qualname__
