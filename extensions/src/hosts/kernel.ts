// Joins a view to a notebook's kernel. workbench/lab.py is the other end.
import type { ISessionContext } from "@jupyterlab/apputils";
import { type Kernel, KernelMessage } from "@jupyterlab/services";
import type { Message } from "../view/connection";
import type { View } from "../view/View";

// An expression, so that it leaves no name behind in the user's namespace.
const LISTEN = "__import__('importlib').import_module('workbench.lab').listen()";
const STOPPED: Kernel.Status[] = ["restarting", "autorestarting", "dead"];

export class KernelLink {
  private comm: Kernel.IComm | null = null;
  /** Counts attempts, so that one that was overtaken gives up. */
  private attempt = 0;
  private isWaitingForKernel = true;

  /** With an `id` it serves that one conversion; without, whichever the notebook used last. */
  constructor(
    private readonly view: View,
    private readonly session: ISessionContext,
    private readonly id?: string,
  ) {
    session.statusChanged.connect(this.onStatus, this);
    session.kernelChanged.connect(this.onKernel, this);
    this.open();
  }

  dispose(): void {
    this.session.statusChanged.disconnect(this.onStatus, this);
    this.session.kernelChanged.disconnect(this.onKernel, this);
    this.attempt++;
    if (this.comm && !this.comm.isDisposed && !this.session.session?.kernel?.isDisposed) this.comm.close();
  }

  private onStatus(_: unknown, status: Kernel.Status): void {
    if (STOPPED.includes(status)) this.lose(status === "dead" ? "The kernel has died." : "The kernel has restarted.");
    else if (status === "idle") this.open();
  }

  private onKernel(): void {
    this.lose("The kernel has stopped.");
    this.open();
  }

  private lose(reason: string): void {
    if (this.comm) this.view.disconnect(reason);
    // A conversion does not outlive its kernel, so only a view that follows the notebook tries again.
    this.isWaitingForKernel = !this.id || !this.comm;
    this.comm = null;
    this.attempt++;
  }

  private async open(): Promise<void> {
    const kernel = this.session.session?.kernel;
    if (!kernel || !this.isWaitingForKernel) return;
    this.isWaitingForKernel = false;
    const attempt = ++this.attempt;
    const request = kernel.requestExecute({ code: LISTEN, silent: true, store_history: false, stop_on_error: false });
    const reply = await request.done.catch(() => null);
    if (attempt !== this.attempt || !reply) return;
    if (reply.content.status === "error") {
      this.view.disconnect("This kernel does not have trt-workbench installed.");
    } else if (reply.content.status !== "ok") {
      // Dropped from the queue, because a cell before it failed.
      this.isWaitingForKernel = true;
      this.open();
    } else {
      const comm = kernel.createComm("trt-workbench");
      this.comm = comm;
      comm.onMsg = ({ content }) => this.view.receive(content.data as unknown as Message);
      sendToMainShell(comm, kernel, "comm_open", { id: this.id ?? null });
      this.view.connect((request) => sendToMainShell(comm, kernel, "comm_msg", request));
    }
  }
}

/** The comm's own methods would use a subshell, whose thread the kernel's interrupt does not reach. */
function sendToMainShell(comm: Kernel.IComm, kernel: Kernel.IKernelConnection, type: string, data: object): void {
  const message = KernelMessage.createMessage<KernelMessage.ICommOpenMsg<"shell">>({
    msgType: type as "comm_open",
    channel: "shell",
    session: kernel.clientId,
    content: { comm_id: comm.commId, target_name: comm.targetName, data: JSON.parse(JSON.stringify(data)) },
  });
  kernel.sendShellMessage(message);
}
