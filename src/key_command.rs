//! A key from a command, such as `gcloud auth print-access-token`.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use common::SecretString;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};

const TIMEOUT: Duration = Duration::from_secs(15);
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(200);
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
    let token = runtime.block_on(output_of(words)).and_then(|text| token_in(&text));
    token.map_err(|problem| anyhow!("the key command `{}` {problem}", words[0]))
}

async fn output_of(words: &[String]) -> Result<String> {
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        command.process_group(0).spawn().map_err(|error| anyhow!("cannot be run: {error}"))?;
    let (group, pipes) = (child.id(), (child.stdout.take(), child.stderr.take()));
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let ended = async {
        let reading =
            async { tokio::try_join!(read(pipes.0, &mut output), read(pipes.1, &mut errors)) };
        tokio::pin!(reading);
        tokio::select! {
            read = &mut reading => read.map(drop)?,
            // A helper that it leaves running may keep the pipes open.
            _ = child.wait() => tokio::time::timeout(LAST_OUTPUT_WAIT, reading).await.map_or(Ok(()), |read| read.map(drop))?,
        }
        Ok(child.wait().await?)
    };
    let too_slow = |_| Err(anyhow!("did not end within {} seconds", TIMEOUT.as_secs()));
    let status: std::process::ExitStatus =
        tokio::time::timeout(TIMEOUT, ended).await.unwrap_or_else(too_slow).inspect_err(|_| {
            group.into_iter().for_each(|id| _ = killpg(Pid::from_raw(id as i32), Signal::SIGKILL));
        })?;
    let [output, errors] =
        [output, errors].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if !status.success() {
        bail!("failed ({status}){}", complaint(&errors, &output));
    }
    Ok(output)
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) -> Result<()> {
    if let Some(pipe) = pipe {
        pipe.take(MAX_OUTPUT_BYTES).read_to_end(bytes).await?;
    }
    if bytes.len() as u64 == MAX_OUTPUT_BYTES {
        bail!("printed over {} KiB", MAX_OUTPUT_BYTES >> 10);
    }
    Ok(())
}

/// The start of what it said was wrong, up to anything that may be a secret.
fn complaint(errors: &str, output: &str) -> String {
    let words: String = common::plain(&errors.split_whitespace().collect::<Vec<_>>().join(" "))
        .chars()
        .take(300)
        .collect();
    let echoes = output
        .split(['"', ' ', '\n', '\r', '\t'])
        .filter(|printed| printed.len() > 3)
        .filter_map(|printed| words.find(printed));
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
        // No expiry in seconds is as far off as this many.
        let in_seconds =
            |since: Duration| if since.as_secs() > 100_000_000_000 { since / 1000 } else { since };
        let since_epoch = seconds(value).map(in_seconds).or_else(|| {
            let time: jiff::Timestamp = value.as_str()?.parse().ok()?;
            Some(Duration::from_secs(time.as_second().try_into().ok()?))
        })?;
        let time = SystemTime::UNIX_EPOCH.checked_add(since_epoch)?;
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
            (r#"{"token": "d", "expires_at": "2020-01-01T01:00:00+01:00"}"#, "d", 1),
            (r#"{"token": "e", "expires_at": 1577836800000}"#, "e", 1),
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
        assert!(
            !error(r#"echo '{"token":"hunter2"}'; echo got hunter2 >&2; exit 1"#)
                .contains("hunter2")
        );
        assert_eq!(error("yes"), "the key command `sh` printed over 64 KiB");
    }
}
