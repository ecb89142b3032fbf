"""The execution contract as pure code: nothing here reads a clock, a socket or a disk.

`state_machine` defines the life cycle of one execution, and `slot_allocator` decides which executions may
run. `schema` validates inputs and results, and `projection` selects the parts of them that may be stored.
"""
