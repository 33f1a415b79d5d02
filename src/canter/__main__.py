"""The `canter` command. It imports as little as it can before it sees to Ctrl-C."""

import signal


def main() -> None:
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:  # As `signals.interrupts_fatal` does.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from canter.cli.main import main

    signal.signal(signal.SIGINT, handler)
    main()


if __name__ == "__main__":
    main()
