//! A model on loopback that speaks four providers' protocols, and has each conversation run the commands that it is given.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value, json};

pub const URL: &str = "http://127.0.0.1:8099";

#[derive(Clone)]
pub enum Step {
    /// The agent waits for it.
    Run(String),
    /// As a task of the agent's own. One that has none waits for it.
    Background(String),
    /// As Copilot CLI's `detach`.
    Detach(String),
    EndTurn,
}

/// A conversation with no step left waits for its next.
#[derive(Clone, Default)]
pub struct Model(Arc<(Mutex<Plans>, Condvar)>);

type Plans = HashMap<String, VecDeque<Step>>;

impl Model {
    pub fn start() -> Self {
        let (model, listener) = (Self::default(), TcpListener::bind(URL.trim_start_matches("http://")).unwrap());
        let served = model.clone();
        std::thread::spawn(move || {
            for (stream, model) in listener.incoming().flatten().zip(std::iter::repeat(served)) {
                std::thread::spawn(move || model.answer(stream));
            }
        });
        model
    }

    /// For the conversation whose latest prompt is `prompt`.
    pub fn plan(&self, prompt: &str, steps: impl IntoIterator<Item = Step>) {
        self.0.0.lock().unwrap().entry(prompt.to_owned()).or_default().extend(steps);
        self.0.1.notify_all();
    }

    fn next(&self, request: &str) -> Step {
        let plans = self.0.0.lock().unwrap();
        let Some(prompt) = plans.keys().filter(|it| request.contains(*it)).max_by_key(|it| request.rfind(*it)).cloned()
        else {
            return Step::EndTurn;
        };
        self.0
            .1
            .wait_while(plans, |plans| plans[&prompt].is_empty())
            .unwrap()
            .get_mut(&prompt)
            .unwrap()
            .pop_front()
            .unwrap()
    }

    fn answer(&self, mut stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(&stream);
        let head: Vec<String> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
        let mut body = String::new();
        reader.take(length.unwrap_or(0)).read_to_string(&mut body).ok()?;
        let request: Value = serde_json::from_str(&body).unwrap_or_default();
        let tools = request["tools"].to_string();
        let offers = |name: &str| tools.contains(&format!(r#""name":"{name}""#));
        let shell = ["Bash", "exec_command", "run_shell_command", "bash"].into_iter().find(|name| offers(name));
        let call = shell.and_then(|shell| Some((shell, arguments(shell, offers("read_bash"), self.next(&body))?)));
        let line = head.first()?;
        let is_streamed = request["stream"] == true || line.contains("streamGenerate");
        let (status, kind, body) = match events(line, call, is_streamed) {
            None => ("404 Not Found", "application/json", "{}".to_owned()),
            Some(events) if !is_streamed => ("200 OK", "application/json", events[0].to_string()),
            Some(events) => {
                let named =
                    |event: &Value| event["type"].as_str().map_or_else(String::new, |name| format!("event: {name}\n"));
                (
                    "200 OK",
                    "text/event-stream",
                    events.iter().map(|it| format!("{}data: {it}\n\n", named(it))).collect(),
                )
            }
        };
        let head =
            format!("HTTP/1.1 {status}\r\ncontent-type: {kind}\r\ncontent-length: {}\r\nconnection: close", body.len());
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()
    }
}

fn arguments(shell: &str, is_copilot: bool, step: Step) -> Option<Value> {
    let (waits, detach) = (matches!(step, Step::Run(_)), matches!(step, Step::Detach(_)));
    let (Step::Run(command) | Step::Background(command) | Step::Detach(command)) = step else { return None };
    Some(match shell {
        "Bash" => json!({"command": command, "run_in_background": !waits}),
        "exec_command" => json!({"cmd": command, "yield_time_ms": if waits { 30_000 } else { 300 }}),
        "run_shell_command" => json!({"command": command, "is_background": !waits}),
        _ if !is_copilot => json!({"command": command, "description": "a step"}),
        _ if waits => json!({"command": command, "description": "a step", "initial_wait": 60}),
        _ => json!({"command": command, "description": "a step", "mode": "async", "detach": detach}),
    })
}

/// One turn: a call, or else a word. `None` for any other route.
fn events(line: &str, call: Option<(&str, Value)>, is_streamed: bool) -> Option<Vec<Value>> {
    let id = format!("call_{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos());
    let choose = |word: Value, with: &dyn Fn(&str, &Value) -> Value| {
        call.as_ref().map_or(word, |(name, input)| with(name, input))
    };
    if line.contains("/messages") && is_streamed {
        let usage = json!({"input_tokens": 1, "output_tokens": 1});
        let block = choose(
            json!({"type": "text", "text": ""}),
            &|name, _| json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
        );
        let delta = choose(
            json!({"type": "text_delta", "text": "done"}),
            &|_, input| json!({"type": "input_json_delta", "partial_json": input.to_string()}),
        );
        let message =
            json!({"id": id, "type": "message", "role": "assistant", "model": "mock", "content": [], "usage": usage});
        Some(vec![
            json!({"type": "message_start", "message": message}),
            json!({"type": "content_block_start", "index": 0, "content_block": block}),
            json!({"type": "content_block_delta", "index": 0, "delta": delta}),
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": choose("end_turn".into(), &|_, _| "tool_use".into())}, "usage": usage}),
            json!({"type": "message_stop"}),
        ])
    } else if line.contains("/responses") {
        let word =
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]});
        let item = choose(
            word,
            &|name, input| json!({"type": "function_call", "call_id": id, "name": name, "arguments": input.to_string()}),
        );
        Some(vec![
            json!({"type": "response.output_item.done", "item": item}),
            json!({"type": "response.completed", "response": {"id": id}}),
        ])
    } else if line.contains("/chat/completions") {
        let message = choose(json!({"role": "assistant", "content": "done"}), &|name, input| {
            let function = json!({"name": name, "arguments": input.to_string()});
            json!({"role": "assistant", "tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}]})
        });
        let reason = choose("stop".into(), &|_, _| "tool_calls".into());
        let choice =
            json!({"index": 0, (if is_streamed { "delta" } else { "message" }): message, "finish_reason": reason});
        let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2});
        Some(vec![json!({"id": id, "created": 1, "model": "mock", "choices": [choice], "usage": usage})])
    } else if line.contains("enerateContent") {
        let part =
            choose(json!({"text": "done"}), &|name, input| json!({"functionCall": {"name": name, "args": input}}));
        Some(vec![json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})])
    } else {
        None
    }
}
