/** Questions that a kernel answers while a cell runs. `nbdl/notebook/requests.py` is the other half. */

import { Kernel, KernelMessage } from '@jupyterlab/services';

const COMMAND = 'nbdl';

/** The result of the kernel's handler for `name`. It rejects if the handler fails or the kernel goes. */
export async function request(
  kernel: Kernel.IKernelConnection | null,
  name: string,
  args: Record<string, unknown>
): Promise<unknown> {
  if (!kernel || kernel.connectionStatus === 'disconnected') {
    throw new Error('The notebook has no kernel');
  }
  const future = kernel.requestDebug({
    seq: 0,
    type: 'request',
    command: COMMAND,
    arguments: { name, args }
  });
  const { content } = await future.done;
  if (!content.success) {
    throw new Error(content.message ?? 'The kernel has not imported nbdl');
  }
  return content.body;
}

/** Whether a Python kernel has a comm open. `requestCommInfo` would wait for the running cell. */
export async function hasComm(kernel: Kernel.IKernelConnection, target: string): Promise<boolean> {
  if ((await kernel.spec)?.language !== 'python') {
    return false;
  }
  const message = KernelMessage.createMessage<KernelMessage.ICommInfoRequestMsg>({
    msgType: 'comm_info_request',
    channel: 'shell',
    session: kernel.clientId,
    username: kernel.username,
    content: { target_name: target }
  });
  const urgent = { ...message, channel: 'control' } as unknown as KernelMessage.IControlMessage;
  const { content } = await kernel.sendControlMessage(urgent, true).done;
  return Object.keys((content as { comms?: object }).comms ?? {}).length > 0;
}
