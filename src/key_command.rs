//! A key from a command, such as `gcloud auth print-access-token`.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use common::SecretString;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
/// Such tools keep a token until it has a few minutes left, so asking this often is soon enough.
const MAX_INTERVAL: Duration = Duration::from_secs(60);
const MIN_INTERVAL: Duration = Duration::from_secs(1);

pub struct Token {
    pub key: SecretString,
    /// When to run the command again.
    pub renew_in: Duration,
}

/// Runs it with no shell and no input. It blocks, and no error shows what the command printed as a key.
pub fn run(words: &[String]) -> Result<Token> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let output = runtime.block_on(async { tokio::time::timeout(TIMEOUT, output_of(words)).await });
    let output =
        output.unwrap_or_else(|_| Err(anyhow!("did not end within {} seconds", TIMEOUT.as_secs())));
    output
        .and_then(|text| token_in(&text))
        .map_err(|problem| anyhow!("the key command `{}` {problem}", words[0]))
}

async fn output_of(words: &[String]) -> Result<String> {
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        command.kill_on_drop(true).spawn().map_err(|error| anyhow!("cannot be run: {error}"))?;
    let (output, errors) =
        tokio::try_join!(text_of(child.stdout.take()), text_of(child.stderr.take()))?;
    let status = child.wait().await?;
    if !status.success() {
        bail!("failed ({status}){}", complaint(&errors, &output));
    }
    Ok(output)
}

async fn text_of(pipe: Option<impl AsyncRead + Unpin>) -> Result<String> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await?;
    }
    if bytes.len() as u64 == MAX_OUTPUT_BYTES {
        bail!("printed over {} KiB", MAX_OUTPUT_BYTES >> 10);
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The start of what it said was wrong, up to anything that may be a secret.
fn complaint(errors: &str, output: &str) -> String {
    let words: String = common::plain(&errors.split_whitespace().collect::<Vec<_>>().join(" "))
        .chars()
        .take(300)
        .collect();
    let echoes = output.split_whitespace().filter_map(|printed| words.find(printed));
    match &words[..echoes.chain(profile::find_key(&words)).min().unwrap_or(words.len())] {
        "" => String::new(),
        safe => format!(": {}", safe.trim_end()),
    }
}

/// The key alone, or in JSON as OAuth, Azure's CLI and Kubernetes' credential plugins give it.
fn token_in(output: &str) -> Result<Token> {
    let json: Value = serde_json::from_str(output).unwrap_or_default();
    let field = |pointers: &[&str]| pointers.iter().find_map(|pointer| json.pointer(pointer));
    let text = match field(&["/access_token", "/accessToken", "/token", "/status/token"]) {
        Some(Value::String(token)) => token,
        _ if json.is_object() => {
            bail!("printed JSON with no `access_token`, `accessToken` or `token` in it")
        }
        _ => output,
    };
    let key = profile::checked_secret(text)
        .map_err(|_| anyhow!("must print the key alone, on one line"))?;
    let seconds = |value: &Value| {
        Duration::try_from_secs_f64(value.as_f64().or_else(|| value.as_str()?.parse().ok())?).ok()
    };
    let time_until = |value: &Value| {
        let time = seconds(value).and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
        let time = time.or_else(|| humantime::parse_rfc3339_weak(value.as_str()?).ok())?;
        Some(time.duration_since(SystemTime::now()).unwrap_or_default())
    };
    let lifetime = (field(&["/expires_in"]).and_then(seconds))
        .or_else(|| {
            time_until(field(&["/expires_on", "/expires_at", "/status/expirationTimestamp"])?)
        })
        .or_else(|| time_until(&claims_of(text.trim())?["exp"]));
    Ok(Token {
        key,
        renew_in: lifetime
            .map_or(MAX_INTERVAL, |left| (left / 2).clamp(MIN_INTERVAL, MAX_INTERVAL)),
    })
}

fn claims_of(jwt: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use common::ExposeSecret;

    use super::*;

    #[test]
    fn a_key_is_renewed_at_half_its_stated_life_and_at_least_each_minute() {
        let jwt = format!("e30.{}.sig", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1000}"#));
        for (output, key, seconds) in [
            ("opaque\n", "opaque", 60),
            (r#"{"access_token": "a", "expires_in": 20}"#, "a", 10),
            (r#"{"accessToken": "b", "expires_on": "99999999999"}"#, "b", 60),
            (
                r#"{"status": {"token": "c", "expirationTimestamp": "2020-01-01T00:00:00Z"}}"#,
                "c",
                1,
            ),
            (&jwt, &jwt, 1),
        ] {
            let token = token_in(output).unwrap();
            assert_eq!((token.key.expose_secret(), token.renew_in.as_secs()), (key, seconds));
        }
    }

    #[test]
    fn a_failure_names_its_cause_and_shows_no_key() {
        let error =
            |script: &str| run(&["sh", "-c", script].map(String::from)).err().unwrap().to_string();
        assert_eq!(
            error("echo hunter2; echo not logged in: hunter2 >&2; exit 3"),
            "the key command `sh` failed (exit status: 3): not logged in:"
        );
        assert_eq!(
            error("echo one; echo two"),
            "the key command `sh` must print the key alone, on one line"
        );
        assert_eq!(error("yes"), "the key command `sh` printed over 64 KiB");
    }
}
