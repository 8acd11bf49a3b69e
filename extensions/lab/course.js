// A card in the Launcher that opens the user's copy of the course, and makes one if there is none.

import { showErrorMessage } from "@jupyterlab/apputils";
import { ILauncher } from "@jupyterlab/launcher";

const COMMAND = "kernel-playground:open-course";
const COLOURS = ["#2563d6", "#6b3fc4", "#e2a400"];
const SQUARES = Array.from({ length: 9 }, (_, k) => {
  const [x, y] = [k % 3, Math.floor(k / 3)];
  return `<rect x="${2 + 7 * x}" y="${2 + 7 * y}" width="6" height="6" rx="1.2" fill="${COLOURS[(x + y) % 3]}"/>`;
});

/** The notebooks are in the Python package, so a kernel is started for a moment to copy them. */
async function copyCourse({ contents, sessions, kernelspecs }, folder) {
  await kernelspecs.ready;
  const name = `course-${Date.now()}`;
  const kernel = { name: kernelspecs.specs.default };
  const path = folder ? `${folder}/${name}` : name;
  const session = await sessions.startNew({ name, path, type: "console", kernel });
  try {
    await session.kernel.info;
    const code = "from playground import cli; print(cli.course_here().as_posix(), end='')";
    const request = session.kernel.requestExecute({ code });
    let printed = "";
    request.onIOPub = ({ content }) =>
      void (printed += content.name === "stdout" ? content.text : "");
    const { content } = await request.done;
    if (content.status !== "ok") throw new Error(`${content.ename}: ${content.evalue}`);
    if (contents.normalize(`${folder || "."}/${printed}`).startsWith("../")) {
      throw new Error(
        `Your copy is at ${printed}, outside the folder that JupyterLab was started in. ` +
          "Stop JupyterLab, and run `playground lab`.",
      );
    }
    return contents.resolvePath(folder, printed);
  } finally {
    session.shutdown();
  }
}

export const course = {
  requires: [ILauncher],
  activate({ commands, serviceManager }, launcher) {
    const svgstr = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24">${SQUARES.join("")}</svg>`;
    commands.addCommand(COMMAND, {
      label: "GPU kernel course",
      caption: "Open your copy of the Kernel Playground course, or make one here",
      async execute({ cwd = "" }) {
        try {
          const path = await copyCourse(serviceManager, cwd);
          await commands.execute("filebrowser:go-to-path", { path });
          return await commands.execute("docmanager:open", { path });
        } catch (error) {
          await showErrorMessage("The course could not be opened", error);
        }
      },
    });
    const kernelIconUrl = `data:image/svg+xml,${encodeURIComponent(svgstr)}`;
    launcher.add({ command: COMMAND, category: "Notebook", rank: 100, kernelIconUrl });
  },
};
