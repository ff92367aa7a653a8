"""Time, processes, disks, a broker and a cluster, all in memory, behind the production ports."""
