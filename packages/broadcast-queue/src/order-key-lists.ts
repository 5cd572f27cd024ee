/** The links to the adjacent nodes with the same `orderKey`. */
export interface OrderKeyNode<ListNode> {
  predecessor: ListNode | undefined
  successor: ListNode | undefined
}

/** An intrusive doubly linked list for each `orderKey`, in insertion order. */
export class OrderKeyLists<ListNode extends OrderKeyNode<ListNode>> {
  readonly #tails = new Map<string, ListNode>()

  append(orderKey: string, node: ListNode): void {
    const predecessor = (node.predecessor = this.#tails.get(orderKey))
    if (predecessor !== undefined) predecessor.successor = node
    this.#tails.set(orderKey, node)
  }

  delete(orderKey: string, node: ListNode): void {
    const { predecessor, successor } = node
    if (predecessor !== undefined) predecessor.successor = successor
    if (successor !== undefined) successor.predecessor = predecessor
    else if (predecessor !== undefined) this.#tails.set(orderKey, predecessor)
    else this.#tails.delete(orderKey)
    node.predecessor = node.successor = undefined
  }
}
