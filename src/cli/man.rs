//! `rowmake man`: one page for the command and all its subcommands.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Command;
use clap_mangen::Man;

type Section = fn(&Man, &mut dyn Write) -> io::Result<()>;

pub(super) fn print(command: &Command) -> anyhow::Result<ExitCode> {
    match write(command, &mut io::stdout().lock()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn write(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    writeln!(out, ".SH COMMANDS")?;
    write_subcommands(command, command.get_name(), out)?;
    writeln!(out, ".SH \"EXIT STATUS\"")?;
    write_untitled(&page, Man::render_extra_section, out)?;
    writeln!(out, ".SH \"SEE ALSO\"\n\\fBrowmake docs\\fR searches the whole manual.")
}

/// `parent` is not yet built, so its subcommands do not repeat the global options.
fn write_subcommands(parent: &Command, path: &str, out: &mut dyn Write) -> io::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let path = format!("{path} {}", command.get_name());
        let page = Man::new(command.clone().bin_name(&path).disable_help_flag(true));
        writeln!(out, ".SS \"{path}\"")?;
        let sections: [Section; 3] =
            [Man::render_synopsis_section, Man::render_description_section, Man::render_options_section];
        sections.into_iter().try_for_each(|section| write_untitled(&page, section, out))?;
        write_subcommands(command, &path, out)?;
    }
    Ok(())
}

fn write_untitled(page: &Man, section: Section, out: &mut dyn Write) -> io::Result<()> {
    let mut roff = Vec::new();
    section(page, &mut roff)?;
    let roff = String::from_utf8_lossy(&roff);
    roff.lines().try_for_each(|line| writeln!(out, "{}", if line.starts_with(".SH") { ".PP" } else { line }))
}
