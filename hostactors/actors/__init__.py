"""The actors that carry a call from its caller to a page or a worker, and back.

`ExecutionService` validates a request and starts a `BatchActor`, which admits it. The `SchedulerActor`
selects each call's page and allocates its lease and slot. Each call then runs as an `ExecutionActor`, which
applies the state machine's effects through an `Executor`: a handler behind a `PageActor`, or a tool in a
worker. `History` stores and reads the records.

Each actor is a trio task that reads the types in `messages` from a `Mailbox`. Only that task changes its
state; other tasks may read the snapshots that it publishes. An actor awaits replies only from those later in
the order batch, execution, scheduler, page, store, so no two actors can wait for each other.
"""
