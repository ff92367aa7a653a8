"""Gives every task a verdict, and every stack its state. It reads no clock.

Each stage uses only those above it:

    classify   one task's want against its have; `progress` counts the classes of a step
    moves      one node's unfinished tasks as future attempts, and their order; `lending` adds touchers
    visits     a stop, its restart and the moves between, as one
    usage      what a node holds of the fleet's budgets
    requests   what each of its moves asks for; nodes that stand alike are `twins`, and share them
    budgets    the one admission check, over `barriers`, `rollouts` and `availability`, against the `totals`
    brackets   `enter` for what is admitted, and `leave` for all else that has entered
    engine     keeps all that in step with the state through `tracking`, and starts the heads of the `queues`
    survey     the verdicts, and each stack's `outcome` and `rollback`
"""
