//! What a server is given: its command and variables, or its URL and headers.

use std::{path::PathBuf, sync::Arc};

use toml::Spanned;

use super::endpoint::{Launch, Remote};
use crate::domain::ServerUrl;
use crate::modules::gateway::oauth::Login;
use crate::modules::network::ServerHosts;
use crate::policy::{AgentPath, Diagnostic, Document, Table, WORKING_FOLDER};
use crate::protocol::{http::Connector, tls::Trust};
use crate::server::Given;

pub fn launch(
    values: &mut Given<'_, '_>,
    command: Table<'_>,
    [env, hosts, cwd, reveal]: [Option<Table<'_>>; 4],
    logs_stderr: bool,
) -> Result<Launch, Diagnostic> {
    let policy = command.source();
    let not_a_list = Diagnostic::new(Some(command.span()), "expected a program and its arguments")
        .help(r#"there is no shell; write each word on its own: ["node", "server.js"]"#);
    let mut words = Vec::new();
    for word in command.into_items().ok_or_else(|| not_a_list.clone())? {
        // A secret is passed on as it is.
        let (at, is_literal) = (word.span(), !word.is_table());
        let Some(text) = values.read(word)? else { continue };
        words.push(if is_literal {
            with_own_folder(Spanned::new(at, &text))?
        } else {
            text.to_string()
        });
    }
    let (program, arguments) =
        words.split_first().filter(|(program, _)| !program.is_empty()).ok_or(not_a_list)?;
    let is_path = program.contains(std::path::is_separator);
    let program = if is_path { policy.resolve(program.as_ref()) } else { program.into() };
    let mut environment = Vec::new();
    for (name, value) in env.map(Table::into_named).transpose()?.unwrap_or_default() {
        if name.get_ref().is_empty() || name.get_ref().contains(['=', '\0']) {
            return Err(Diagnostic::at(&name, "this cannot be a variable's name"));
        }
        environment.extend(values.read(value)?.map(|value| (name.into_inner(), value)));
    }
    let hosts = hosts.map(ServerHosts::read).transpose()?.map(Arc::new);
    let cwd = cwd.map(Table::decode::<Spanned<String>>).transpose()?;
    let names_project = cwd.as_ref().is_some_and(|it| it.get_ref().starts_with(WORKING_FOLDER));
    let folder = match cwd {
        Some(cwd) => {
            let folder =
                policy.resolve(with_own_folder(Spanned::new(cwd.span(), cwd.get_ref()))?.as_ref());
            let missing = Diagnostic::at(&cwd, format!("{} is not a folder", folder.display()));
            folder.is_dir().then_some(folder).ok_or(missing)?
        }
        None => policy.folder().to_owned(),
    };
    // A service starts in the root folder, which is nobody's project.
    let project = std::env::current_dir().ok().filter(|it| it.parent().is_some());
    let is_in_project = names_project
        || project.is_some_and(|it| folder.starts_with(it)) && !folder.starts_with(policy.folder());
    let revealed = reveal.map_or(Ok(Vec::new()), |list| revealed(list, values.host.tables))?;
    Ok(Launch {
        program,
        arguments: arguments.to_vec(),
        folder,
        has_secret_in_project: is_in_project && !values.secrets.is_empty(),
        environment,
        logs_stderr,
        hosts,
        revealed,
    })
}

fn revealed(list: Table<'_>, tables: &Document<'_>) -> Result<Vec<PathBuf>, Diagnostic> {
    let (policy, hide) = (list.source(), tables.peek("agent").and_then(|agent| agent.get("hide")));
    let hidden: Vec<AgentPath> = hide.and_then(|list| list.decode().ok()).unwrap_or_default();
    let check = |entry: Spanned<AgentPath>| {
        let path = entry.get_ref().resolve(policy);
        let unlisted = Diagnostic::at(&entry, "`agent.hide` does not list this path")
            .help("give a whole entry of that list");
        hidden.iter().any(|it| it.resolve(policy) == path).then_some(path).ok_or(unlisted)
    };
    list.decode::<Vec<_>>()?.into_iter().map(check).collect()
}

fn with_own_folder(text: Spanned<&str>) -> Result<String, Diagnostic> {
    if !text.get_ref().contains(WORKING_FOLDER) {
        return Ok(text.into_inner().into());
    }
    let own = std::env::current_dir().ok().and_then(|it| it.into_os_string().into_string().ok());
    let own =
        own.ok_or_else(|| Diagnostic::at(&text, "the working directory is gone, or is not UTF-8"))?;
    Ok(text.get_ref().replace(WORKING_FOLDER, &own))
}

pub fn remote(
    values: &mut Given<'_, '_>,
    (name, url): (&str, Table<'_>),
    [bearer, headers, oauth]: [Option<Table<'_>>; 3],
    trust: Trust,
) -> Result<Remote, Diagnostic> {
    let span = url.span();
    let text = values.read(url)?.unwrap_or_default();
    let url: ServerUrl = text.parse().map_err(|why: &str| Diagnostic::new(Some(span), why))?;
    let is_ours =
        |name: &str| name.starts_with("mcp-") || ["accept", "content-type"].contains(&name);
    values.add_headers(bearer, headers, is_ours)?;
    trust.certificates().iter().for_each(|it| sha2::Digest::update(&mut values.digest, it));
    let login =
        oauth.map(|table| Login::read(table, (name, &url), &trust, values)).transpose()?.flatten();
    let (server, tls, dialer) =
        (url.host_port(), url.is_secure().then_some(trust), values.host.dialer.clone());
    Ok(Remote {
        name: name.to_owned(),
        url,
        headers: values.take_headers(),
        login: login.map(Arc::new),
        connector: Connector::Remote { server, tls, connect_to: None, dialer },
    })
}
