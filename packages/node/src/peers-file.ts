import { ChainmeshError } from '@chainmesh/core'
import { toPlainOptions } from '@chainmesh/core/internal'
import { fileStorage } from '@chainmesh/node-manager'
import type { ChainmeshInit } from './plugins.js'

export interface PeersFileInit extends Pick<ChainmeshInit, 'nodeManager'> {
  /** The file that stores the address book and the bans across restarts. It is created if it is missing. */
  peersFile?: string
  /**
   * Receives errors from which the node has recovered, such as a corrupt `peersFile` that was renamed, or a
   * renewed certificate that is invalid.
   *
   * @default process.emitWarning
   */
  onWarning?: (warning: Error) => void
}

export function resolveNodeManagerOptions(init: PeersFileInit): ChainmeshInit['nodeManager'] {
  const { peersFile } = init
  const nodeManager = toPlainOptions(init.nodeManager)
  if (peersFile === undefined) return nodeManager
  if (nodeManager?.storage !== undefined)
    throw new ChainmeshError('BAD_OPTION', 'peersFile and nodeManager.storage are mutually exclusive')
  return { ...nodeManager, storage: fileStorage(peersFile, { onWarning: init.onWarning?.bind(init) }) }
}
