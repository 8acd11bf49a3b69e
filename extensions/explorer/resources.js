// What a kernel needs of a chip, and how many of its blocks a multiprocessor can then hold.

import { count, element, menu } from "./dom.js";

function figure(value, label, isBad = false) {
  return element(
    "div",
    `figure ${isBad ? "bad" : ""}`,
    element("b", "", value),
    element("span", "", label),
  );
}

export function resourcesPanel(resources) {
  const { registers, spill_stores, spill_loads, shared_bytes, shared_set_at_launch } = resources;
  const [share, meter] = [element("b", ""), element("meter", "meter")];
  const reason = element("span", "");
  const show = ({ blocks, warps, most_warps, limit }) => {
    share.textContent = `${Math.round((100 * warps) / most_warps)}%`;
    meter.value = warps / most_warps;
    reason.textContent = blocks
      ? `occupancy: ${blocks} block${blocks > 1 ? "s" : ""} an SM, limited by ${limit}`
      : `cannot launch: too few ${limit === "registers" ? limit : "bytes of shared memory"}`;
  };
  const sizes = resources.occupancy.map((each) => [
    `${each.threads} threads`,
    () => show(each),
    each.threads === resources.threads,
  ]);
  show(resources.occupancy.find((each) => each.threads === resources.threads));
  const top = element("div", "gauge", share, meter, menu("", "Threads in a block", [["", sizes]]));
  const spills = `${count(spill_stores)} B / ${count(spill_loads)} B`;
  return element(
    "div",
    "resources",
    figure(count(registers), "registers a thread"),
    figure(spills, "spill stores / loads", spill_stores > 0),
    figure(`${count(resources.stack_bytes)} B`, "stack"),
    figure(
      `${count(shared_bytes)} B`,
      `shared${shared_set_at_launch ? ", and more at launch" : ""}`,
    ),
    element("div", "figure", top, reason),
  );
}
