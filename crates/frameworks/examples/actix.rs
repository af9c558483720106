//! Five requests a minute for each address, under actix-web.

use actix_web::{App, HttpServer, rt::System, web};
use catraca::Gate;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Outside the closure, which runs once for each worker.
    let layer = Gate::new(include_str!("limits.toml").parse()?).layer()?;
    let app = move || App::new().route("/", web::get().to(async || "hello\n")).wrap(layer.clone());

    let server = HttpServer::new(app).bind("127.0.0.1:0")?;
    println!("curl -i http://{}/", server.addrs()[0]);
    Ok(System::new().block_on(async { server.run().await })?)
}
