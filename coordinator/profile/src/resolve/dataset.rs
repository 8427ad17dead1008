//! A request type's `dataset`.

use common::plan::Dataset;
use common::{HubDataset, HubModel};

use super::context::Context;
use crate::keys;
use crate::node::{Node, Result, refuse_all};

pub fn dataset(request: &keys::Request, context: &mut Context) -> Result<Dataset> {
    let node = &request.dataset;
    let path = if node.value.is_object() { node.path.require("the file")? } else { node };
    let hub = on_hub(node, path)?;
    let texts = |list: &Node| list.items().iter().map(Node::text).collect::<Result<Vec<_>>>();
    Ok(Dataset {
        path: if hub.is_some() { path.str().into() } else { file(path, context)? },
        hub: hub.map(Box::new),
        max_rows: node.max_rows.read(|rows| rows.whole(1..=u32::MAX.into()))?,
        prompt_column: node.prompt_column.read(Node::text)?,
        expected_column: node.expected_column.read(Node::text)?,
        system_column: node.system_column.read(Node::text)?,
        output_tokens_column: node.output_tokens_column.read(Node::text)?,
        context_columns: texts(&node.context_columns)?,
        skip_columns: texts(&node.skip_columns)?,
        recorded_history: node.history.str() == keys::RECORDED,
        recorded_lengths: !request.output_tokens.is_set(),
    })
}

fn file(path: &Node, context: &mut Context) -> Result<std::path::PathBuf> {
    let text = path.str();
    let may_be_name = HubModel::parse(text).is_some() && !text.contains('.');
    if may_be_name && !context.locate(text).exists() {
        return Err(
            path.invalid(format_args!("is no file; if it is on Hugging Face, write \"hf:{text}\""))
        );
    }
    context.existing_file(path)
}

fn on_hub(node: &keys::Dataset, path: &Node) -> Result<Option<HubDataset>> {
    let Some(parsed) = HubDataset::parse(path.str()) else {
        let problem = "is for a dataset on Hugging Face, whose `path` is hf:owner/name";
        return refuse_all(&[&node.config, &node.split, &node.revision], problem).map(|()| None);
    };
    let mut hub = parsed.map_err(|problem| path.invalid(problem))?;
    if hub.file.is_some() {
        refuse_all(&[&node.config, &node.split], "cannot go with a file's name: keep one")?;
    }
    if let Some(revision) = node.revision.read(Node::text)? {
        node.revision.ensure(!path.str().contains('@'), "is in `path` too: keep one")?;
        let is_valid = HubModel::parse(&format!("{}@{revision}", hub.name)).is_some();
        node.revision.ensure(is_valid, "must be a branch, a tag or a commit")?;
        hub.revision = revision;
    }
    (hub.config, hub.split) = (node.config.read(Node::text)?, node.split.read(Node::text)?);
    Ok(Some(hub))
}
