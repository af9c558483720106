//! Notti's push pacing: Android deliveries past the plan's limit are scheduled into the following minutes.
//!
//! `cargo run -p catraca --example push_pacing`

use std::error::Error;

use catraca::{Gate, Policy, Request};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    // Replicas give each gate the same RedisStore with Gate::with_store, and then never book the same slot.
    let gate = Gate::new(Policy::preset("notti")?);

    for (app, plan, deliveries) in [("shop", "start", 1050), ("shop", "start", 300), ("blog", "free", 120)] {
        println!("{deliveries} Android deliveries for {app}, on the {plan} plan:");
        let job = Request::job("android-delivery").with_attr("app", app).with_attr("plan", plan);
        for run in gate.schedule(&job, deliveries).await? {
            // A worker would put the run in its job queue, to start at `run.start`.
            match run.delay.as_secs_f64().ceil() {
                0.0 => println!("{:>6} now", run.count),
                seconds => println!("{:>6} in {seconds} s", run.count),
            }
        }
    }
    Ok(())
}
