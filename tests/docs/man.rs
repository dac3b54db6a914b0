//! `rowmake man`.

use crate::harness::Sandbox;

#[test]
fn the_page_has_every_command_each_option_and_the_exit_status() {
    let page = Sandbox::new().run(&["man"]).exits(0).stdout.replace("\\-", "-");
    let sections = Vec::from_iter(page.split("\n.SS "));
    let mut pending = vec![("rowmake".to_owned(), rowmake::cli::command())];
    while let Some((path, command)) = pending.pop() {
        let heading = if path == "rowmake" { ".TH rowmake 1".to_owned() } else { format!("\"{path}\"\n") };
        let section = sections.iter().find(|it| it.contains(&heading)).unwrap_or_else(|| panic!("no {path}"));
        for option in command.get_arguments().filter(|it| !it.is_hide_set()).filter_map(|it| it.get_long()) {
            assert!(section.contains(&format!("--{option}")), "{path} has no --{option}");
        }
        pending.extend(command.get_subcommands().map(|it| (format!("{path} {}", it.get_name()), it.clone())));
    }
    assert!(page.split_once(".SH \"EXIT STATUS\"").unwrap().1.contains("130 interrupted"));
    assert_eq!(page.matches("\\fB--keep-going\\fR\n").count(), 1, "global options are described once");
}
