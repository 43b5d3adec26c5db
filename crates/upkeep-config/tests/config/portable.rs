//! Configs that are checked on one machine and run on others.

use upkeep_config::load_portable;

use crate::{Folder, inherited, web};

#[test]
fn variables_env_files_and_users_are_left_to_the_other_machine() {
    let config = web("user = 'only-on-the-host'
env_file = ['.env', '${STAGE}.env']
env = { HOOK = '${SECRET}' }
ready = { http = '${HOOK}' }");
    let folder = Folder::new();
    folder.write(".env", "this is not an env file");
    let portable = load_portable(&folder.write("upkeep.toml", &config), &inherited()).unwrap();
    assert_eq!(portable.texts["upkeep.toml"], config);
    let env_files = Vec::from_iter(portable.env_files.iter().map(|path| path.as_str()));
    assert_eq!(env_files, [".env", "${STAGE}.env"]);
}

#[test]
fn what_is_wrong_on_every_machine_is_reported() {
    let folder = Folder::new();
    let config = web("needs = ['db']\nready = { http = 'not a URL' }");
    let error = load_portable(&folder.write("upkeep.toml", config), &inherited()).unwrap_err();
    assert_eq!(error.problems().len(), 2, "{error}");
}
