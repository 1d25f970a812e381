"""The segments: starting them, and handing them work.

Five facts about Dask shape this package:

- A round trip costs about 10 ms, and priorities do not pre-empt. So a task trains for a time slice
  of about a second, or less when fits compete, and then yields.
- A running task cannot be cancelled. So the loop stops when its fit's folder has gone.
- A task pinned to a dead worker waits for ever. So the dispatcher watches membership, and submits
  the task again from the store.
- A new worker imports torch again. So on Linux, segments are forked from a process that has it.
- Mapped pages count as a worker's memory. So segments read shards into a reused buffer.
"""
