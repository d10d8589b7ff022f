"""Seeded shuffling, and train/val/test partitions that have no image in common."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from cvr_llm.storage.items import Item

TRAIN_TO_TEST_RATIO = 8  # 80 / 10 / 10

type Blocks = dict[str, list[Item]]  # By block id. The items of a block go to the same partition.


def shuffle_keys(keys: Iterable[str], seed: int) -> list[str]:
    """Sort the distinct `keys` by a seeded hash, so that adding a key reorders no others."""
    return sorted(set(keys), key=lambda key: sha256(f"{seed}:{key}".encode()).digest())


def shuffle_candidates(item: Item, seed: int) -> tuple[Item, list[int]]:
    """Return `item` with its options or images shuffled, and the original index of each."""
    order = list(range(item.candidate_count))
    random.Random(f"{seed} {item.id}").shuffle(order)
    if item.is_open:
        return item, order
    field_name = "options" if item.options else "images" if item.images else "descriptions"
    candidates = [getattr(item, field_name)[index] for index in order]
    answer = item.answer and [order.index(index) for index in item.answer]
    return item.model_copy(update={field_name: candidates, "answer": answer}), order


def get_group_id(item: Item) -> str:
    """Return the id shared by questions that form one example, such as Winoground's four."""
    return item.tags.get("group", item.id)


def group_items(items: Iterable[Item]) -> dict[str, list[Item]]:
    """Return `items` by group id."""
    groups = defaultdict(list)
    for item in items:
        groups[get_group_id(item)].append(item)
    return groups


@dataclass
class _Partition:
    items: list[Item] = field(default_factory=list)
    frontier: set[str] = field(default_factory=set)  # Unassigned blocks that share its images.


def split_by_image(items: Sequence[Item], seed: int) -> dict[str, list[Item]]:
    """Split `items` 80/10/10 into "train", "val" and "test", sharing no image and no group.

    Items that share an image are adjacent in a graph, and a small connected component goes to one
    partition whole. A large one (WinoGAViL is nearly a single component) is cut greedily: val and
    test each grow by the adjacent block that removes the fewest training items, and items adjacent
    to two partitions are dropped. The ratio applies to the items that remain.
    """
    blocks = _create_blocks(items)
    neighbors = _find_neighbors(blocks)
    ranks = {block_id: rank for rank, block_id in enumerate(shuffle_keys(blocks, seed))}
    train_ids, train_size = set(blocks), len(items)
    starting_ids = (block_id for block_id in ranks if block_id in train_ids)  # Evaluated lazily.
    test, val, assigned_ids = _Partition(), _Partition(), set[str]()

    def compute_cost(block_id: str) -> tuple[float, int]:
        removed_count = sum(len(blocks[other]) for other in neighbors[block_id] & train_ids)
        return removed_count / len(blocks[block_id]), ranks[block_id]

    while True:
        smaller, larger = sorted((test, val), key=lambda partition: len(partition.items))
        if len(smaller.items) * TRAIN_TO_TEST_RATIO >= train_size:
            break
        candidate_ids = smaller.frontier - larger.frontier
        block_id = min(candidate_ids, key=compute_cost) if candidate_ids else next(starting_ids)
        removed_ids = neighbors[block_id] & train_ids
        if removed_ids == train_ids:  # Too few images for three partitions: keep train nonempty.
            break
        train_ids -= removed_ids
        train_size -= sum(len(blocks[other]) for other in removed_ids)
        assigned_ids.add(block_id)
        smaller.items += blocks[block_id]
        smaller.frontier = (smaller.frontier | neighbors[block_id]) - assigned_ids

    train_items = [item for block_id in train_ids for item in blocks[block_id]]
    partitions = {"train": train_items, "val": val.items, "test": test.items}
    indices = {item.id: index for index, item in enumerate(items)}
    for partition in partitions.values():
        partition.sort(key=lambda item: indices[item.id])
    return partitions


def _create_blocks(items: Sequence[Item]) -> Blocks:
    """Merge groups with identical images, then merge each component of at most 10% of `items`."""
    from scipy.cluster.hierarchy import DisjointSet

    items_by_images = defaultdict(list)
    for group in group_items(items).values():
        images = frozenset(image for item in group for image in item.visual_inputs)
        items_by_images[images].extend(group)
    # Block ids come from item ids, not paths, so that moving the data does not change the split.
    nodes = {min(item.id for item in node): node for node in items_by_images.values()}
    components, first_node_by_image = DisjointSet(nodes), dict[str, str]()
    for node_id, node in nodes.items():
        for image in (image for item in node for image in item.visual_inputs):
            components.merge(node_id, first_node_by_image.setdefault(image, node_id))
    blocks: Blocks = {}
    for component in components.subsets():
        members = [item for node_id in component for item in nodes[node_id]]
        if len(members) <= len(items) / 10:
            blocks[min(component)] = members
        else:
            blocks |= {node_id: nodes[node_id] for node_id in component}
    return blocks


def _find_neighbors(blocks: Blocks) -> dict[str, set[str]]:
    """For each block, return the blocks that share an image with it, including itself."""
    block_ids_by_image = defaultdict(set)
    for block_id, block in blocks.items():
        for item in block:
            for image in item.visual_inputs:
                block_ids_by_image[image].add(block_id)
    neighbors: dict[str, set[str]] = defaultdict(set)
    for block_ids in block_ids_by_image.values():
        for block_id in block_ids:
            neighbors[block_id] |= block_ids
    return neighbors
