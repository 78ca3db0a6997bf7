//! The README, the tutorial and the recipes, followed as a reader would follow them.
//!
//! The commands and their output are read from the pages. A test names each block of commands in turn, to run it or to
//! skip it, so it fails if a page gains or loses one.

mod github;
mod output;
mod page;
mod reader;
mod readme;
mod recipes;
mod shop;
mod tools;
mod tutorial;
