"""What was measured, on what, and how the rows differ."""

from collections.abc import Iterator

from rich.filesize import decimal

from imgpack.bench.loaders import TORCHVISION
from imgpack.bench.reporting import tables
from imgpack.bench.reporting.blocks import Section, Table
from imgpack.bench.reporting.words import baseline_name, duration, step_name
from imgpack.bench.results import Results


def hardware(results: Results) -> str:
    machine = results.machine
    return f"{machine['cpu']}, {machine['cores']} cores, {decimal(machine['memory'])}, {machine['gpu'] or 'no GPU'}"


def setup(results: Results) -> dict[str, str]:
    source = results.source
    sample = results.sample
    options = results.options
    more = ", ..." if source["classes"] > len(source["first_classes"]) else ""
    names = ", ".join(source["first_classes"]) + more
    classes = f", {source['classes']:,} classes ({names})" if source["classes"] else ""
    drawn = f"{sample['count']:,} images ({sample['distinct']:,} distinct), {decimal(sample['bytes'])}, "
    drawn += "read in place" if sample["linked"] else "copied to the scratch storage"
    if not (sample["has_classes"] or sample.get("fields")):
        drawn += "; all given one class"
    if fields := sample.get("fields"):
        drawn += f"; loaded with {', '.join(fields)}"
    if fields := sample.get("fields_left_out"):
        drawn += f"; measured without {', '.join(fields)}"
    if unusual := sample["unusual"]:
        drawn += f"; other loaders may show {unusual:,} of them differently (EXIF rotation, CMYK and the like)"
    steps = f" ({', '.join(options['own_steps'])})" if options["own_steps"] else ""
    decoder = "Pillow-SIMD" if "Pillow-SIMD" in results.machine["versions"] else "Pillow"
    decoder = decoder if results.baseline == TORCHVISION else "OpenCV"
    systems = (f"{place} {sample[f'{place}_file_system']['type']}" for place in ("source", "scratch"))
    return {
        "Data": f"{source['name']}: {source['count']:,} images, {decimal(source['bytes'])}{classes}",
        "Sample": drawn,
        "Recipe": f"{options['recipe']}{steps} at {results.setup['size']}, batches of {options['batch_size']}",
        "Step": step_name(results),
        "Baseline": f"{baseline_name(results)} with {decoder}; best at {results.setup.get('workers')} workers",
        "Packing": ", ".join(
            f"{name} {duration(pack['seconds'])}" for name, pack in results.packs.items() if "seconds" in pack
        ),
        "Hardware": f"{hardware(results)}; {results.machine['system']}",
        "File systems": ", ".join(systems),
        "Versions": ", ".join(f"{name} {version}" for name, version in results.machine["versions"].items()),
    }


def sections(results: Results) -> Iterator[Section]:
    by_note: dict[str, dict[str, None]] = {}
    for row in results.rows:
        if row.note and row.rate:
            by_note.setdefault(row.note, {})[tables.name(row.case)] = None
    about = "Every row has the same images, bytes and augmentation, and a full shuffle, except as follows."
    differences = Table(["Rows", "Difference"], [[", ".join(names), note] for note, names in by_note.items()])
    yield Section("How the rows differ", [about, differences])
    yield Section("What was measured", [Table(["", ""], [[name, text] for name, text in setup(results).items()])])
