//! A hub on loopback and a home folder, for tests.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::{fs, thread};

use reqwest::ClientBuilder;
use tempfile::TempDir;

use super::client::Hub;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const OFFLINE: (&str, &str) = ("HF_HUB_OFFLINE", "1");

/// Gives each reply once, in order.
pub struct Server {
    pub url: String,
    pub requests: mpsc::Receiver<Vec<String>>,
}

impl Server {
    pub fn start(replies: Vec<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            for reply in replies {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                sender.send(lines.take_while(|line| !line.is_empty()).collect()).unwrap();
                stream.write_all(reply.as_bytes()).unwrap();
            }
        });
        Self { url, requests }
    }

    pub fn endpoint(&self) -> (&str, &str) {
        ("HF_ENDPOINT", &self.url)
    }

    pub fn tokens(&self) -> Vec<Option<String>> {
        let token = |line: &String| line.strip_prefix("authorization: Bearer ").map(String::from);
        self.requests.try_iter().map(|head| head.iter().find_map(token)).collect()
    }
}

pub fn reply(status: u16, header: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} \r\n{header}\r\nconnection: close\r\n\r\n{body}")
}

pub struct Home(pub TempDir);

impl Home {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = home.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Self(home)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn with_hub<T>(&self, variables: &[(&str, &str)], act: impl FnOnce(&Hub) -> T) -> T {
        let environment = |name: &str| {
            // Whatever goes wrong, no test asks the real hub.
            let variables = variables.iter().chain(&[("HF_ENDPOINT", "nowhere")]);
            variables.filter(|(known, _)| *known == name).map(|(_, value)| value.to_string()).next()
        };
        let home = Some(self.0.path().into());
        act(&Hub { environment: &environment, home, client: || ClientBuilder::new().no_proxy() })
    }
}
