"""The benchmark: torna beside its fastest peers. Run it with `benches/run`."""
