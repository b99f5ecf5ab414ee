//! `echo PORT` is an echo server.
//! `echo HOST:PORT CONNECTIONS BYTES` sends numbered bytes to one, and checks what returns.

use std::{env, io};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

async fn serve(port: u16) -> io::Result<()> {
    let listener = TcpListener::bind(("0.0.0.0", port)).await?;
    loop {
        let (mut stream, _) = listener.accept().await?;
        tokio::spawn(async move {
            let (mut reader, mut writer) = stream.split();
            tokio::io::copy(&mut reader, &mut writer).await.unwrap();
        });
    }
}

/// Makes 100 round trips, and then writes the rest while another task reads.
async fn check(address: String, seed: usize, size: usize) -> io::Result<usize> {
    let period: Vec<u8> = (0..65521).map(|i: usize| (i * i / 7 + seed) as u8).collect();
    let mut sent = period.repeat(size / period.len() + 1);
    sent.truncate(size);
    let (mut reader, mut writer) = TcpStream::connect(address).await?.into_split();
    let mut echoed = vec![0; 500000];
    for (request, reply) in sent.chunks(5000).zip(echoed.chunks_mut(5000)) {
        writer.write_all(request).await?;
        reader.read_exact(reply).await?;
    }
    let rest = sent[echoed.len()..].to_vec();
    let writing = tokio::spawn(async move { writer.write_all(&rest).await });
    reader.read_to_end(&mut echoed).await?;
    writing.await??;
    assert!(echoed == sent, "other bytes came back");
    Ok(size)
}

async fn run(words: Vec<String>) -> io::Result<()> {
    if let [port] = &words[..] {
        return serve(port.parse().unwrap()).await;
    }
    let size = words[2].parse().unwrap();
    let tasks: Vec<_> = (0..words[1].parse().unwrap())
        .map(|seed| tokio::spawn(check(words[0].clone(), seed, size)))
        .collect();
    let mut total = 0;
    for task in tasks {
        total += task.await??;
    }
    println!("{total}");
    Ok(())
}

fn main() -> io::Result<()> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(3)
        .enable_io()
        .build()?
        .block_on(run(env::args().skip(1).collect()))
}
