//! End-to-end tests of the real binary, in temporary directories.
//! They are one test program, with a module for each topic, so that they link once.

mod cluster;
mod every_kind;
mod layering;
mod parquet_file;
mod project;
mod tiny_comet;
mod tiny_encoder;
mod tiny_published;
mod web_server;

mod corpus;
mod engine;
mod eval;
mod ingest;
mod neural;
mod spec;
