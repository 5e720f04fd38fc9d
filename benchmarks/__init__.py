"""aiopq beside its peers, in one table: `python -m benchmarks --help`.

A *row* (rows/) names a figure, aiopq's trial, the peers' trials and a target. A *trial* is one
*workload* (workloads/) on one *system* (systems/), in a fresh process and on an empty store.

- A row's trials run in turn, aiopq and then each peer, for a few rounds. The median counts.
- Every figure is a cost, so less is better. The ratio is the best peer's figure over aiopq's:
  above 1, aiopq leads. Figures move from machine to machine; judge by the ratios of one run.
- aiopq runs through its public interface with its default settings, but for a `capacity` that
  holds the backlog. Each peer is tuned, and its module says how. Logging is off for all.
- All share one Redis, on loopback and without persistence, and one disk, on which each of them
  syncs before a submit returns. The loop is uvloop unless the row says otherwise.
- Times are wall time. Clocks start after imports, once the system is built and opened.
- Jobs count their own runs, and a trial whose count is wrong fails.
"""
