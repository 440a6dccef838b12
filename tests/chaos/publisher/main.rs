//! Runs the transaction on each line of its input, and answers with a line: `ok`, or the error.
//!
//! An upgrade run starts this program as built against the last release.

mod business;
mod send;

use std::{env, io};

use anyhow::Result;

use business::Session;

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut session = Session::new(&env::var("DATABASE_URL")?);
    for line in io::stdin().lines() {
        match runtime.block_on(session.transact(&line?.parse()?)) {
            Ok(()) => println!("ok"),
            Err(error) => println!("{:?}", format!("{error:#}")),
        }
    }
    Ok(())
}
