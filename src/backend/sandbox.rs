//! Builds the policy of a confined process: what it can write, and what it does not see.

use std::io;
use std::path::{Path, PathBuf};

use runner::environ::Environ;
use runner::sandbox::{self, Access, SandboxPolicy, real};

use crate::model::sandbox::{Confinement, Sandbox};
use crate::runtime::{Cli, folders, variable};
use crate::store::Home;

/// Below the home directory: credentials, and the sockets of container engines.
const CREDENTIALS: [&str; 27] = [
    ".ssh",
    ".aws",
    ".gnupg",
    ".azure",
    ".kube",
    ".docker",
    ".colima",
    ".lima",
    ".netrc",
    ".git-credentials",
    ".git-credential-cache",
    ".cache/git/credential",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".vault-token",
    ".password-store",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".terraform.d/credentials.tfrc.json",
    ".local/share/keyrings",
    ".cache/huggingface/token",
    ".huggingface",
    ".1password",
    ".mozilla",
    ".Xauthority",
];

/// Below `~/.config`, and below `$XDG_CONFIG_HOME`.
const CONFIGURED_CREDENTIALS: [&str; 10] = [
    "gh",
    "glab-cli",
    "hub",
    "gcloud",
    "git/credentials",
    "github-copilot",
    "op",
    "rclone",
    "google-chrome",
    "chromium",
];

/// Each names a socket or a credential, which is hidden. The variable is unset.
const SOCKET_AND_CREDENTIAL_VARIABLES: [&str; 17] = [
    "SSH_AUTH_SOCK",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_HOST",
    "CONTAINER_HOST",
    "TMUX",
    "NVIM",
    "KITTY_LISTEN_ON",
    "VSCODE_IPC_HOOK_CLI",
    "VSCODE_GIT_IPC_HANDLE",
    "XDG_RUNTIME_DIR",
    "XAUTHORITY",
    "GNUPGHOME",
    "GH_CONFIG_DIR",
    "DOCKER_CONFIG",
    "KUBECONFIG",
    "AWS_SHARED_CREDENTIALS_FILE",
    "CLOUDSDK_CONFIG",
];

/// These lead to what is gone or read-only inside, or are a login themselves.
const UNSET: [&str; 11] = [
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "STY",
    "TMPDIR",
    "TMP",
    "TEMP",
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "SLURM_JWT",
];

/// What git and the agent CLIs act on in a project, and in the home directory.
pub const SETTINGS: [&str; 17] = [
    ".git",
    ".gitconfig",
    ".config/git",
    ".claude",
    ".claude.json",
    ".mcp.json",
    ".codex",
    ".pi",
    ".gemini",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
    ".config/opencode",
    ".agents",
    ".cohort",
    ".config/cohort",
    ".vscode",
];

/// One process that is to be confined.
pub struct ConfinedProcess<'a> {
    pub confinement: &'a Confinement,
    pub sandbox: &'a Sandbox,
    pub home: &'a Home,
    /// The submitter's, and never one that a chain has added to: it says where the credentials are.
    pub environ: &'a Environ,
    /// The real path of its tree or its directory, and what it may do there.
    pub dir: Option<(&'a Path, Access)>,
    /// Its CLI, and that one's pinned config directory.
    pub agent: Option<(&'a dyn Cli, Option<&'a Path>)>,
    /// Paths that it must be able to read, though they lie in a temporary folder.
    pub needs: Vec<&'a Path>,
}

impl ConfinedProcess<'_> {
    /// What is said last of a path holds. So `write` opens what is closed by default, and `hide` closes anything.
    pub fn policy(&self) -> io::Result<SandboxPolicy> {
        let mut policy = SandboxPolicy::new(self.confinement.bubblewrap.clone(), !self.sandbox.is_offline);
        policy.unset = SOCKET_AND_CREDENTIAL_VARIABLES.iter().chain(&UNSET).map(ToString::to_string).collect();
        self.replace_temporary_folders(&mut policy);
        if let Some((dir, access)) = self.dir {
            policy.set(dir, access);
            policy.set(dir.join(".git"), Access::Locked);
        }
        self.confinement.locked.iter().for_each(|path| policy.set(path, Access::Locked));
        self.credentials().for_each(|path| policy.set(path, Access::Hidden));
        folders::hide_others(self.agent.map(|(cli, _)| cli), self.environ, &mut policy);
        self.agent.map_or(Ok(()), |(cli, config_dir)| folders::open(cli, config_dir, self.environ, &mut policy))?;
        for path in self.sandbox.write.iter().map(|named| self.confinement.real(named)) {
            if !path.exists() {
                sandbox::enter(Path::new("/"), path.strip_prefix("/").unwrap_or(path), 0o777)?;
            }
            policy.set(path, Access::Write);
        }
        self.sandbox.hide.iter().for_each(|path| policy.set(path, Access::Hidden));
        policy.set(self.home.root(), Access::Hidden);
        policy.set(&self.confinement.settings_file, Access::Hidden);
        Ok(policy)
    }

    /// Most sockets are in these two. What the process needs from them is shown again.
    fn replace_temporary_folders(&self, policy: &mut SandboxPolicy) {
        let temporary = real(Path::new("/tmp"));
        let running = real(Path::new("/run"));
        policy.set(&temporary, Access::Private);
        policy.set(&running, Access::Hidden);
        let own = |name| variable(self.environ, name).into_iter().flat_map(|list| list.split(':')).map(Path::new);
        let needs =
            own("PATH").chain(own("HOME")).chain(self.needs.iter().copied()).chain(self.dir.map(|(dir, _)| dir));
        for path in needs.flat_map(|path| [path.to_owned(), real(path)]).chain([real(Path::new("/etc/resolv.conf"))]) {
            if let Some(entry) = path.strip_prefix(&temporary).ok().and_then(|inner| inner.iter().next()) {
                policy.show(real(&temporary.join(entry)), temporary.join(entry), Access::Read);
            } else if path.starts_with(&running) && path != running {
                policy.show(real(&path), path, Access::Read);
            }
        }
    }

    fn credentials(&self) -> impl Iterator<Item = PathBuf> {
        let dir = |name| variable(self.environ, name).map(PathBuf::from);
        let below = |dir: PathBuf, names: &'static [&str]| names.iter().map(move |name| dir.join(name));
        let configs = [dir("HOME").map(|home| home.join(".config")), dir("XDG_CONFIG_HOME")].into_iter().flatten();
        let tmux = dir("TMUX_TMPDIR").map(|dir| dir.join(format!("tmux-{}", nix::unistd::getuid())));
        let named = SOCKET_AND_CREDENTIAL_VARIABLES
            .into_iter()
            .filter_map(|name| variable(self.environ, name))
            .flat_map(paths_in);
        let in_home = dir("HOME").into_iter().flat_map(move |home| below(home, &CREDENTIALS));
        let cargo =
            dir("CARGO_HOME").into_iter().flat_map(move |home| below(home, &["credentials", "credentials.toml"]));
        in_home
            .chain(configs.flat_map(move |dir| below(dir, &CONFIGURED_CREDENTIALS)))
            .chain(cargo)
            .chain(tmux)
            .chain(named)
    }
}

/// The paths in `/a:/b`, `unix:///a`, `unix:path=/a,guid=1` or `/a,1,0`.
fn paths_in(value: &str) -> impl Iterator<Item = PathBuf> {
    value.split([':', ',', ';', '=']).filter(|part| part.starts_with('/')).map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_found_in_each_kind_of_address() {
        for address in ["/s/a", "unix:///s/a", "unix:path=/s/a,guid=1", "/s/a,17,0"] {
            assert_eq!(Vec::from_iter(paths_in(address)), [Path::new("/s/a")], "{address}");
        }
    }
}
