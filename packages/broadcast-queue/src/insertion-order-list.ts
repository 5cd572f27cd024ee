/** The links of a list node. Both are `undefined` outside a list, and refer to the node itself in a list of one. */
export interface InsertionOrderNode<ListNode> {
  older: ListNode | undefined
  newer: ListNode | undefined
}

/**
 * An intrusive circular list in insertion order. A `Set` cannot return its oldest element cheaply: a new iterator scans
 * every deleted slot, and a retained iterator keeps every former element in memory.
 */
export class InsertionOrderList<ListNode extends InsertionOrderNode<ListNode>> {
  size: number = 0
  oldest: ListNode | undefined

  /** Does nothing if `node` is already in the list. */
  add(node: ListNode): void {
    if (node.newer !== undefined) return
    const oldestNode = (this.oldest ??= node)
    const newestNode = oldestNode.older ?? node
    node.older = newestNode
    node.newer = oldestNode
    newestNode.newer = oldestNode.older = node
    this.size++
  }

  delete(node: ListNode): void {
    const { older, newer } = node
    if (older === undefined || newer === undefined) return
    older.newer = newer
    newer.older = older
    node.older = node.newer = undefined
    if (this.oldest === node) this.oldest = newer === node ? undefined : newer
    this.size--
  }
}
