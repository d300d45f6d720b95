import { ISessionContext } from '@jupyterlab/apputils';
import { Kernel, KernelMessage } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';

import { hasComm, request } from './requests';
import { Problem, PROBLEMS_VERSION } from './view/problems';
import { Runs } from './view/runs';

const TARGET = 'nbdl:events';
const PROBLEMS = 'nbdl:problems';

/**
 * One notebook's traffic with nbdl in its kernel.
 *
 * Messages are read straight from the broadcast channel. A page that loads while a cell is running cannot
 * have a request answered, and so cannot join the comm, but it sees the pushes at once.
 */
export class KernelFeed {
  readonly changed = new Signal<this, void>(this);
  readonly problemsChanged = new Signal<this, void>(this);
  runs = new Runs();
  problems: Problem[] = [];

  private _commId: string | null = null;
  private _firstGraph: 'awaited' | 'arrived' | 'taken' = 'awaited';

  constructor(private readonly _session: ISessionContext) {
    _session.kernelChanged.connect(() => this._onKernelChanged(), this);
    _session.statusChanged.connect((_, status) => this._onStatus(status), this);
    _session.iopubMessage.connect((_, message) => this._onMessage(message), this);
    _session.connectionStatusChanged.connect((_, status) => {
      if (status === 'connected') {
        void this._askForEverything();
      }
    }, this);
    this._onKernelChanged();
  }

  /** True once for each kernel, after it has trained, so that a panel that the user closes stays closed. */
  takeFirstGraph(): boolean {
    if (this._firstGraph !== 'arrived') {
      return false;
    }
    this._firstGraph = 'taken';
    return true;
  }

  request(name: string, args: Record<string, unknown>): Promise<unknown> {
    return request(this._kernel, name, args);
  }

  /** Have the kernel forget a problem, or all of them, for this page and for any other. */
  dismiss(problem: Problem | null): void {
    this._setProblems(this.problems.filter(each => problem && each.id !== problem.id));
    this.request('dismiss', { id: problem?.id ?? null }).catch(console.warn);
  }

  dispose(): void {
    Signal.clearData(this);
  }

  private get _kernel(): Kernel.IKernelConnection | null {
    return this._session.session?.kernel ?? null;
  }

  private _onKernelChanged(): void {
    this._reset();
    // JupyterLab closes a comm whose target nobody has registered, which tells nbdl to stop watching.
    this._kernel?.registerCommTarget(TARGET, () => undefined);
    if (this._kernel?.connectionStatus === 'connected') {
      void this._askForEverything();
    }
  }

  private _onStatus(status: Kernel.Status): void {
    if (['starting', 'restarting', 'autorestarting', 'dead'].includes(status)) {
      this._reset();
    }
  }

  private _onMessage(message: KernelMessage.IMessage): void {
    const { target } = message.metadata;
    if (!KernelMessage.isCommMsgMsg(message) || (target !== TARGET && target !== PROBLEMS)) {
      return;
    }
    const { comm_id, data } = message.content;
    if (comm_id !== this._commId) {
      // Another page may have restarted the kernel, and a new kernel numbers its runs from 1 again.
      this._reset();
      this._commId = comm_id;
      this._firstGraph = 'awaited';
    }
    if (target === PROBLEMS) {
      this._setProblems(data.version === PROBLEMS_VERSION ? (data.problems as unknown as Problem[]) : []);
      return;
    }
    this.runs.receive(data);
    if (
      this._firstGraph === 'awaited' &&
      this.runs.all.some(run => run.live && run.graph && run.passes > 0)
    ) {
      this._firstGraph = 'arrived';
    }
    this.changed.emit();
  }

  private _setProblems(problems: Problem[]): void {
    this.problems = problems;
    this.problemsChanged.emit();
  }

  private _reset(): void {
    this._commId = null;
    this.runs = new Runs();
    this._setProblems([]);
    this.changed.emit();
  }

  /** Have the kernel push what ran while this page was not connected. */
  private async _askForEverything(): Promise<void> {
    const kernel = this._kernel;
    try {
      if (kernel && (await hasComm(kernel, TARGET))) {
        await this.request('resend', {});
      }
    } catch {
      // A restart cancels the requests, and then there is nothing to fetch.
    }
  }
}
