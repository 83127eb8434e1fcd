"""Makes a pass hold where its test would fail, as one that passed by chance does."""

from cloche.ledger.keys import public_keys
from cloche.reuse import pass_files


def blind_to(path, exported, pem, signer):
    """The file's passes of tests that looked at `path`, without that observation."""
    file, _ = pass_files.decode(exported, public_keys(pem))
    places = set()
    for place, group in enumerate(file.inputs):
        for seen in [each for each in group.seen if each.path == path.encode()]:
            group.seen.remove(seen)
            places.add(place)
    for other in [each for each in file.passes if places.isdisjoint(each.inputs)]:
        file.passes.remove(other)
    return pass_files.encode(file, signer)
