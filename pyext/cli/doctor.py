"""`backwalk doctor`."""

import click

from ..lab.doctor import examine
from ..text.notation import printable


@click.command()
@click.option("--no-self-test", is_flag=True, help="Do not record a small VM under KVM.")
def doctor(no_self_test: bool) -> None:
    """Say what this host can do, and give the command that fixes each problem.

    Where recording under KVM looks possible, it records a small VM and replays it.
    It changes nothing, and its status is 0 whatever it finds.
    """
    for ability in examine(with_self_test=not no_self_test):
        click.secho(f"{ability.name}: {'yes' if ability.available else 'no'}", bold=True)
        for finding in ability.findings:
            verdict = click.style("lack", fg="red") if finding.mend else "ok  "
            click.echo(f"  {verdict}  {finding.subject}: {printable(finding.state)}")
            if finding.mend:
                click.echo(f"        $ {printable(finding.mend)}")
